"""The evidence on whether new weights beat old ones, on the same pictures."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from oshot_sga.evaluation.comparison import no_gain, paired_gain
from oshot_sga.evaluation.examples import choose_examples
from oshot_sga.evaluation.matching import Match
from oshot_sga.evaluation.precision import precision_and_recall, rank
from oshot_sga.evaluation.scoring import Scorer


def before_and_after(
    scorer: Scorer, before: Sequence[Match], after: Sequence[Match], threshold: float
) -> dict[str, Any]:
    """Compare two sets of detections, each matched by `scorer`. The result can be saved as JSON.

    Returns:
        `gain`, the paired bootstrap of AP50; `threshold`; the number of `pictures`; `before` and
        `after`, each with `AP50` and with `precision` and `recall` at the threshold, in percent or
        None; `examples`; and `per_class`. That has each of the reference's classes that has an
        object or a box at the threshold, with its number of `objects`, the model's own names for
        it as `model_classes`, and its `before`, `after` and `gain`.
    """
    threshold = float(threshold)
    gain, class_gains = paired_gain(before, after)
    sides = {"before": before, "after": after}
    ap50 = {side: _ap50_by_class(matches) for side, matches in sides.items()}

    def figures(side: str, class_id: int | None = None) -> dict[str, float | None]:
        own = [ap for c, ap in ap50[side].items() if class_id in (None, c)]
        return {"AP50": fmean(own or [0]), **precision_and_recall(sides[side], threshold, class_id)}

    objects = np.concatenate([each.classes[each.counted] for each in scorer.truth])
    boxes = [each.at(threshold).detections.classes for each in (*before, *after)]
    return {
        "gain": gain,
        "threshold": threshold,
        "pictures": len(before),
        **{side: figures(side) for side in sides},
        "per_class": {
            scorer.dataset.classes[c]: {
                "objects": int((objects == c).sum()),
                "model_classes": [name for name, i in scorer.class_ids.items() if i == c],
                **{side: figures(side, c) for side in sides},
                "gain": class_gains.get(c) or no_gain(),
            }
            for c in np.unique(np.concatenate([objects, *boxes])).tolist()
        },
        "examples": choose_examples(scorer.dataset, before, after, threshold),
    }


def _ap50_by_class(matches: Sequence[Match]) -> dict[int, float]:
    once = np.ones((1, len(matches)), int)
    return {c: ranking.all_point(once).item() for c, ranking in rank(matches).items()}
