"""What makes a model the model it is, apart from its seed. Runs that share this are seeds."""

import json

from oshot_sga.checkpoint.checkpoint import Checkpoint
from oshot_sga.utils.files import digest_of

#: Settings that say where and how a run is watched, not what it learns.
CIRCUMSTANCES = (
    "CUDNN_BENCHMARK",
    "DATALOADER.NUM_WORKERS",
    "DATASETS.TEST",
    "MODEL.DEVICE",
    "OUTPUT_DIR",
    "RUN_NAME",
    "SOLVER.BRANCH_FROM",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.IMS_PER_PASS",
    "SOLVER.NEW_SHARE",
    "VIS_PERIOD",
)
#: Results state these in places of their own, or in the keys that were scaled by them.
_STATED_APART = (
    "SEED",
    "SOLVER.REFERENCE_WORLD_SIZE",
    "TEST.ADAPT.METHOD",
    "TEST.ADAPT.STEPS",
    "TEST.EVAL_PERIOD",
)


def essentials(config: dict) -> dict:
    """A flat config without the keys in which seeds of one experiment may differ."""
    return {
        key: value
        for key, value in config.items()
        if key not in CIRCUMSTANCES and key not in _STATED_APART
    }


def recipe(config: dict, origins: dict, fingerprints: dict, iterations: int) -> dict:
    """The provenance of weights that this package trained.

    Args:
        origins: for each key that names weights, what stands for them in place of their path.
        fingerprints: digests of the training data.
    """
    data = {  # a teacher's very file differs from seed to seed, so it counts among the origins
        f"boxes of {key}" if key.startswith("DATASETS.") else key: digest[:8]
        for key, digest in fingerprints.items()
        if "DATASETS." in key
    }
    return essentials(config) | origins | data | {"iterations": iterations}


def provenance(checkpoint: Checkpoint) -> dict:
    """Our own weights are known by how they were made, and others by what they are."""
    state = checkpoint.contents
    origins, data, last = (
        state.get("origins", {}),
        state.get("fingerprints"),
        state.get("iteration"),
    )
    is_whole = isinstance(origins, dict) and isinstance(data, dict) and isinstance(last, int)
    if checkpoint.config and is_whole:
        return recipe(checkpoint.config, origins, state["fingerprints"], state["iteration"] + 1)
    return {"MODEL.WEIGHTS": f"{checkpoint.path.name} {checkpoint.digest[:8]}"}


def in_short(provenance: dict) -> str:
    """A provenance as one value of another."""
    as_text = json.dumps(provenance, sort_keys=True, default=str)  # where tuples are lists
    return provenance["MODEL.WEIGHTS"] if len(provenance) == 1 else digest_of(as_text)[:8]
