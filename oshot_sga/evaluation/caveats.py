"""What a reader of a run's figures has to know of how its model was trained."""

from collections.abc import Mapping
from typing import Any

from oshot_sga.utils.wording import counted, steps_title

Settings = Mapping[str, Any]  # as in results.json; empty if they are not known


def result_title(count: int, takes_steps: bool, settings: Settings) -> str:
    """The name of a result. A model is "unadapted" only if it is known to have seen no target."""
    if count or takes_steps or (settings.get("DATASETS.TRAIN") and not _uses_target(settings)):
        return steps_title(count, takes_steps)
    return "self-trained" if settings.get("SELF_TRAINING.ENABLED") else "as trained"


def overlap_notes(dataset: str, evaluation: Mapping[str, Any], settings: Settings) -> list[str]:
    """A sentence for each way in which the test pictures were trained on."""
    total = evaluation.get("pictures", 0)
    trained = {
        "with": settings.get("DATASETS.TRAIN", ()),
        "without": settings.get("DATASETS.TARGET", ()) if _uses_target(settings) else (),
    }
    notes = []
    for kind, names in trained.items():
        # Only a training run counts the pictures. For other results, the names have to tell.
        by_name = total if dataset in names or dataset.rpartition("#")[0] in names else 0
        if count := evaluation.get("trained_on", {}).get(f"{kind}_labels", by_name):
            notes.append(
                f"Training saw {count:,} of the {counted(total, 'test picture')}, {kind} their "
                "labels, so these figures may overstate what the model does on new pictures."
            )
    return notes


def _uses_target(settings: Settings) -> bool:
    aligns = "SGA" in settings.get("MODEL.META_ARCHITECTURE", "")
    return aligns or bool(settings.get("SELF_TRAINING.ENABLED"))
