"""Whether a run may go on from a checkpoint."""

from detectron2.config import CfgNode

from oshot_sga.config import INNER_LOOP_KEYS, flatten, last_phase_start
from oshot_sga.errors import UserError

#: Settings that say where and how a run is watched, not what it learns.
_CIRCUMSTANCES = (
    "CUDNN_BENCHMARK",
    "DATALOADER.NUM_WORKERS",
    "DATASETS.TEST",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "OUTPUT_DIR",
    "RUN_NAME",
    "SOLVER.BRANCH_FROM",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.",
)
_LENGTH = ("SOLVER.MAX_ITER", "SOLVER.STEPS", "SOLVER.WARMUP_ITERS")
_LAST_PHASE = ("META.VIEWS", "META.INNER_STEPS", "META.SECOND_ORDER")


def check_continuation(
    cfg: CfgNode, fingerprints: dict[str, str], path: str, checkpoint: dict, branching: bool
) -> None:
    """Refuse a changed method or data set. A resume may change the length, a branch the META."""
    if "trainer" not in checkpoint:
        raise UserError(f"{path} holds no training state. Give it as MODEL.WEIGHTS instead.")
    if branching and checkpoint["iteration"] >= last_phase_start(cfg):
        raise UserError(f"{path} is from the last phase. Branch from model_pretrained.pth.")
    free = _CIRCUMSTANCES + (_LAST_PHASE if branching else _LENGTH)
    used = INNER_LOOP_KEYS if cfg.META.INNER_STEPS and not branching else ()
    saved = checkpoint["config"]
    changes = [
        f"{key} was {saved[key]!r} and is {value!r}"
        for key, value in flatten(cfg).items()
        if key in saved and _differ(saved[key], value) and (key in used or not key.startswith(free))
    ]
    changes = changes or [
        f"the pictures or boxes of {key} have changed"
        for key, value in fingerprints.items()
        if value != checkpoint["fingerprints"][key]
    ]
    if changes:
        raise UserError(
            f"This run cannot go on from {path}: {'; '.join(changes)}. Undo that, or start a new "
            "run in another OUTPUT_DIR, with that file as MODEL.WEIGHTS."
        )


def _differ(old: object, new: object) -> bool:
    """YAML turns tuples into lists, which is no change."""
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) != len(new) or any(map(_differ, old, new))
    return old != new
