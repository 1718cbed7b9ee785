"""Whether a run may go on from a checkpoint."""

from detectron2.config import CfgNode

from oshot_sga.config import (
    INNER_LOOP_KEYS,
    VIT_BACKBONE,
    differ,
    flatten,
    has_last_phase,
    last_phase_start,
)
from oshot_sga.data.training_set import aligns
from oshot_sga.utils.errors import UserError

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
    if "steps_taken" not in checkpoint:
        raise UserError(f"{path} holds no training state. Give it as MODEL.WEIGHTS instead.")
    if branching and checkpoint["iteration"] >= last_phase_start(cfg):
        raise UserError(f"{path} is from the last phase. Branch from model_pretrained.pth.")
    free = _CIRCUMSTANCES + _idle_groups(cfg) + (_LAST_PHASE if branching else _LENGTH)
    used: tuple[str, ...] = INNER_LOOP_KEYS if cfg.META.INNER_STEPS and not branching else ()
    used += ("SELF_TRAINING.ENABLED",)
    if cfg.SELF_TRAINING.ENABLED and not (cfg.SELF_TRAINING.TEACHER or cfg.DATASETS.TRAIN):
        used += ("MODEL.WEIGHTS",)  # they are the teacher
    saved, done = checkpoint["config"], checkpoint["iteration"] + 1
    # A new length must not end before this point, nor take it back out of the last phase.
    if done > cfg.SOLVER.MAX_ITER or (
        has_last_phase(cfg) and checkpoint["last_phase_start"] < done <= last_phase_start(cfg)
    ):
        used += ("SOLVER.MAX_ITER",)
    changes = [
        f"{key} was {saved[key]!r} and is {value!r}"
        for key, value in flatten(cfg).items()
        if key in saved and differ(saved[key], value) and (key in used or not key.startswith(free))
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


def _idle_groups(cfg: CfgNode) -> tuple[str, ...]:
    """The keys of methods that the run does not use, whose defaults a release may change."""
    in_use = {
        "MODEL.VIT.": cfg.MODEL.BACKBONE.NAME == VIT_BACKBONE,
        "SELF_TRAINING.": cfg.SELF_TRAINING.ENABLED,
        "SGA.": aligns(cfg),
    }
    return tuple(group for group, used in in_use.items() if not used)
