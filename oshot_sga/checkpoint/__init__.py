"""Weights from anywhere, read once and without running code, and what they say of the config."""

from oshot_sga.checkpoint.checkpoint import (
    Checkpoint,
    last_checkpoint,
    save_checkpoint,
    saved_config,
)
from oshot_sga.checkpoint.configuring import load_config
from oshot_sga.checkpoint.loading import load_weights

__all__ = [
    "Checkpoint",
    "last_checkpoint",
    "load_config",
    "load_weights",
    "save_checkpoint",
    "saved_config",
]
