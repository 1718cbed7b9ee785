"""What a value of TEST.ADAPT.METHOD means for a detector."""

from oshot_sga.adaptation.method import ADAPTATION_REGISTRY
from oshot_sga.adaptation.statistics import norms_with_statistics
from oshot_sga.detectors import NetworkDetector
from oshot_sga.utils.errors import UserError

#: As many as a ResNet-18 has. `statistics` helps that, and costs DETR's ResNet-50 up to 15 points.
_MOST_NORMS = 20


def choose_methods(name: str, detector: NetworkDetector) -> tuple[list[str], str]:
    """The registered names, and for `auto` a sentence on why those."""
    if name == "auto":
        return _auto(detector)
    names = [] if name == "none" else list(dict.fromkeys(map(str.strip, name.split("+"))))
    for part in names:
        known = part in ADAPTATION_REGISTRY
        if reason := _obstacle(part, detector) if known else "it is unknown":
            usable = [each for each, _ in ADAPTATION_REGISTRY if not _obstacle(each, detector)]
            raise UserError(
                f"TEST.ADAPT.METHOD {part} cannot adapt this model: {reason}. What works: auto, "
                f"none, {', '.join(usable)}, or several of the latter joined by +."
            )
    return names, ""


def _auto(detector: NetworkDetector) -> tuple[list[str], str]:
    if detector.repeats_boxes:
        return ["nms"], "This model finds an object several times, so only its best box is kept"
    if obstacle := _obstacle("statistics", detector):
        return ["views"], f"`statistics` is left out: {obstacle}"
    if len(norms_with_statistics(detector)) > _MOST_NORMS:
        return ["views"], "`statistics` is left out: it harmed a backbone as deep as this one"
    return ["statistics", "views"], "Its backbone is shallow, and its batch norms hold statistics"


def _obstacle(name: str, detector: NetworkDetector) -> str | None:
    return ADAPTATION_REGISTRY.get(name).obstacle(detector)
