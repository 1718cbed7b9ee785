"""Whether the new weights replace the old ones, and saying so."""

from collections.abc import Sequence
from typing import Any

from oshot_sga.data import Dataset
from oshot_sga.detectors import NetworkDetector
from oshot_sga.evaluation import to_entries
from oshot_sga.evaluation.before_after import before_and_after
from oshot_sga.evaluation.matching import Match
from oshot_sga.evaluation.scoring import Scorer
from oshot_sga.teaching.cache import DetectionCache
from oshot_sga.teaching.panel import predicting

TOO_FEW_TO_JUDGE = "Too few held-out pictures have objects that a trusted detector found."
_CHECK = "Label fifty or more other pictures, and run the same command with --check on them"
_BETTER_LABELS = "correct labels.json and give it as --teacher, or add labelled data as --source"


def compare(
    old: NetworkDetector,
    new: NetworkDetector,
    reference: Dataset,
    cache: DetectionCache,
    threshold: float,
) -> dict[str, Any]:
    """`before_and_after` for the plain detectors, which are what a service runs."""
    scorer = Scorer(reference, old.class_names, old.cfg.DATASETS.SYNONYMS)

    def judged(detector: NetworkDetector, title: str) -> Sequence[Match]:
        found = cache.detect(predicting(detector, "none"), reference.records, title)
        pictures = zip(found, reference.records, strict=True)
        return scorer.match(scorer.detections([to_entries(*x, old.class_names) for x in pictures]))

    before, after = judged(old, "Testing the old weights"), judged(new, "Testing the new weights")
    return before_and_after(scorer, before, after, threshold)


def decide(comparison: dict | None, check: str | None, has_teacher: bool) -> dict[str, Any]:
    """The `verdict`, whether the new weights are `kept`, a `summary` and `advice`.

    Agreement flatters a student, so without real labels only a clear gain is believed.
    """
    if not (comparison and comparison["gain"]["pictures"]):
        why = f"{check} has no object of the model's classes." if check else TOO_FEW_TO_JUDGE
        return _ruling("cannot tell", False, why, f"{_CHECK}, or {_BETTER_LABELS}.")
    gain = comparison["gain"]
    verdict, (low, high) = gain["verdict"], gain["interval"]
    figure = f"AP50 on {check}" if check else "Agreement with the teachers on held-out pictures"
    summary = (
        f"{figure} went from {comparison['before']['AP50']:.1f} to "
        f"{comparison['after']['AP50']:.1f}: {gain['difference']:+.1f}, with a 95% interval of "
        f"{low:+.1f} to {high:+.1f} over {comparison['pictures']} pictures."
    )
    if verdict == "helped":
        more = "" if check else f" {_CHECK}, to learn how accurate it is."
        return _ruling(verdict, True, summary, f"Load it where you loaded the old weights.{more}")
    if check:
        kept = verdict == "cannot tell" and gain["difference"] > 0
        advice = "A larger --check would tell." if kept else f"To do better, {_BETTER_LABELS}."
        return _ruling(verdict, kept, summary, advice)
    if not has_teacher:
        verdict = "cannot tell"
        summary += " Those labels are the old detector's own, so they favour it."
    return _ruling(verdict, False, summary, f"{_CHECK}: that judges without training again.")


def nothing_to_learn() -> dict[str, Any]:
    why = "No detector found anything that it was sure of, so nothing was trained."
    advice = "Label twenty or more of these pictures, and give them as --source."
    return _ruling("cannot tell", False, why, advice)


def _ruling(verdict: str, kept: bool, why: str, advice: str) -> dict[str, Any]:
    outcome = "The new weights are kept." if kept else "The old weights stay."
    return {"verdict": verdict, "kept": kept, "summary": f"{why} {outcome}", "advice": advice}
