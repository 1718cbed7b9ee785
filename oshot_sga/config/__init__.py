"""Our config keys, and building a checked config from files and KEY VALUE pairs."""

from oshot_sga.config.keys import (
    INNER_LOOP_KEYS,
    VIT_BACKBONE,
    add_oshot_sga_config,
    has_last_phase,
    last_phase_start,
    step_counts,
    with_our_keys,
)
from oshot_sga.config.values import differ, flatten, set_key

__all__ = [
    "INNER_LOOP_KEYS",
    "VIT_BACKBONE",
    "add_oshot_sga_config",
    "differ",
    "flatten",
    "has_last_phase",
    "last_phase_start",
    "set_key",
    "step_counts",
    "with_our_keys",
]
