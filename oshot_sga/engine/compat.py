"""How training differs between Detectron2 0.6 and its git main. Both call themselves 0.6."""

from inspect import signature

import torch.distributed as dist
from detectron2.engine import SimpleTrainer, TrainerBase
from detectron2.utils import comm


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
