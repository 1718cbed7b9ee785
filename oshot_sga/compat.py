"""Every difference between Detectron2 0.6 and its git main. Both call themselves 0.6."""

from inspect import signature

import torch.distributed as dist
from detectron2.config import get_cfg
from detectron2.engine import SimpleTrainer, TrainerBase
from detectron2.utils import comm

from oshot_sga.config import flatten

#: Keys that only main has, with the defaults under which it behaves as 0.6 does.
_ONLY_ON_MAIN = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


def without_foreign_keys(values: dict) -> dict:
    """Drop what a config saved under main says in vain to 0.6."""
    foreign = _ONLY_ON_MAIN.keys() - flatten(get_cfg()).keys()
    return {k: v for k, v in values.items() if k not in foreign or v != _ONLY_ON_MAIN[k]}


def write_metrics(losses: dict, data_time: float, iteration: int) -> None:
    """Put the mean of all workers' losses into the event storage."""
    takes_iteration = "cur_iter" in signature(SimpleTrainer.write_metrics).parameters
    SimpleTrainer.write_metrics(losses, data_time, *[iteration] * takes_iteration)


def after_backward(trainer: TrainerBase) -> None:
    """Only main's hooks have this call."""
    if hasattr(trainer, "after_backward"):
        trainer.after_backward()


def create_local_process_group(workers_per_machine: int) -> None:
    """Make `comm.get_local_rank` work."""
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(workers_per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups_by_enumeration(
            [
                list(range(first, first + workers_per_machine))
                for first in range(0, dist.get_world_size(), workers_per_machine)
            ]
        )
