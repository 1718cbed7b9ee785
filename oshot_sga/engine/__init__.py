"""Training: the trainer, and hooks that work in other trainers too."""

from oshot_sga.engine.ema import EMAHook
from oshot_sga.engine.sampling import ProgressiveSamplingHook
from oshot_sga.engine.trainer import Trainer

__all__ = ["EMAHook", "ProgressiveSamplingHook", "Trainer"]
