"""Whether a run may go on from a checkpoint."""

from detectron2.config import CfgNode

from oshot_sga.checkpoint import Checkpoint
from oshot_sga.checkpoint.provenance import CIRCUMSTANCES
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

#: What a run is tested on and with does not change what it learns, but for `_used_in_training`.
_FREE = (*CIRCUMSTANCES, "MODEL.WEIGHTS", "TEST.")
_LENGTH = ("SOLVER.MAX_ITER", "SOLVER.STEPS", "SOLVER.WARMUP_ITERS")
_LAST_PHASE = ("META.VIEWS", "META.INNER_STEPS", "META.SECOND_ORDER")
_STATE = {
    "steps_taken": int,
    "iteration": int,
    "last_phase_start": int,
    "evaluations": list,
    **dict.fromkeys(("optimizer", "scheduler", "trainer", "fingerprints"), dict),
}


def changes_since(
    checkpoint: Checkpoint, cfg: CfgNode, fingerprints: dict[str, str], branching: bool
) -> list[str]:
    """What has changed of the method or data. A resume may change the length, a branch the META."""
    path, state = checkpoint.name, checkpoint.contents
    if not (checkpoint.config and all(isinstance(state.get(k), x) for k, x in _STATE.items())):
        raise UserError(f"{path} holds no training state. Give it as MODEL.WEIGHTS instead.")
    if branching and state["iteration"] >= last_phase_start(cfg):
        raise UserError(f"{path} is from the last phase. Branch from model_pretrained.pth.")
    free = _FREE + _idle_groups(cfg) + (_LAST_PHASE if branching else _LENGTH)
    used = _used_in_training(cfg, branching)
    saved, done = checkpoint.config, state["iteration"] + 1
    # A new length must not end before this point, nor take it back out of the last phase.
    if done > cfg.SOLVER.MAX_ITER or (
        has_last_phase(cfg) and state["last_phase_start"] < done <= last_phase_start(cfg)
    ):
        used += ("SOLVER.MAX_ITER",)
    changes = [
        f"{key} was {saved[key]!r} and is {value!r}"
        for key, value in flatten(cfg).items()
        if key in saved and differ(saved[key], value) and (key in used or not key.startswith(free))
    ]
    return changes or [
        f"the {'pictures or boxes of ' * key.startswith('DATASETS.')}{key} have changed"
        for key, value in fingerprints.items()
        if value != state["fingerprints"].get(key, value)
    ]


def _used_in_training(cfg: CfgNode, branching: bool) -> tuple[str, ...]:
    """The keys that are usually free, but that this run's methods read."""
    used = ["SELF_TRAINING.ENABLED"]
    if cfg.META.INNER_STEPS and not branching:
        used += INNER_LOOP_KEYS
    if cfg.SELF_TRAINING.ENABLED:  # the teacher adapts by them, with a method of its own
        adaptation = flatten(cfg.TEST.ADAPT, "TEST.ADAPT.")
        used += [key for key in adaptation if not key.endswith(("METHOD", "STEPS", "PRECISION"))]
        used += ["TEST.DETECTIONS_PER_IMAGE"]
        if not (cfg.SELF_TRAINING.TEACHER or cfg.DATASETS.TRAIN):
            used += ["MODEL.WEIGHTS"]  # they are the teacher
    return tuple(used)


def _idle_groups(cfg: CfgNode) -> tuple[str, ...]:
    """The keys of methods that the run does not use, whose defaults a release may change."""
    in_use = {
        "MODEL.VIT.": cfg.MODEL.BACKBONE.NAME == VIT_BACKBONE,
        "SELF_TRAINING.": cfg.SELF_TRAINING.ENABLED,
        "SGA.": aligns(cfg),
    }
    return tuple(group for group, used in in_use.items() if not used)
