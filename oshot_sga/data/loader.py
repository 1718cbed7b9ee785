"""The endless stream of training batches. Batch N depends only on N, so a run can resume at it."""

import itertools
import signal
from collections.abc import Generator, Sequence
from functools import lru_cache

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from oshot_sga.data.mapper import Mapper
from oshot_sga.data.training_set import TrainingSet
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.seeding import derive_seed, seeded

Batches = Generator[list[dict], None, None]


def build_train_loader(
    cfg: CfgNode,
    data: TrainingSet | None = None,
    *,
    start: int = 0,
    stream: str = "main",
    outlive_signals: bool = False,
) -> Batches:
    """This worker's batches from number `start` on; a target picture is under its pair's `target`.

    Args:
        data: the records, if they have been read already.
        stream: other names give other orders and pairings of the same pictures.
        outlive_signals: the loader's processes ignore SIGTERM and Ctrl-C, so that a trainer can
            save first. It must then `close()` the loader.
    """
    if cfg.DATALOADER.SAMPLER_TRAIN != "TrainingSampler":
        raise UserError("This loader only shuffles. Leave DATALOADER.SAMPLER_TRAIN as it is.")
    data = data or TrainingSet.from_config(cfg)
    if data.source and len(data.classes) != cfg.MODEL.ROI_HEADS.NUM_CLASSES:
        raise UserError(
            f"MODEL.ROI_HEADS.NUM_CLASSES is {cfg.MODEL.ROI_HEADS.NUM_CLASSES}, but the classes "
            f"are {', '.join(data.classes)}."
        )
    total, workers = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
    if total % workers:
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {total}, which {workers} workers cannot share. Set it to a "
            "multiple, or set SOLVER.REFERENCE_WORLD_SIZE 1 to scale the whole schedule."
        )
    seed = cfg.SEED if cfg.SEED >= 0 else comm.shared_random_seed()
    batches = _Batches(cfg, data, derive_seed(int(seed), stream))
    return _stream(batches, start, cfg.DATALOADER.NUM_WORKERS, outlive_signals)


class _Batches(Dataset):
    def __init__(self, cfg: CfgNode, data: TrainingSet, seed: int) -> None:
        # Serialised, so that the loader's processes share the memory.
        ends = itertools.accumulate(data.source_sizes or [len(data.source)], initial=0)
        parts = (data.source[start:end] for start, end in itertools.pairwise(ends))
        self.sources = [DatasetFromList(part, copy=False) for part in parts if part]
        self.target = DatasetFromList(data.target, copy=False) if data.target else ()
        self.mapper, self.seed = Mapper(cfg), seed
        self.total = cfg.SOLVER.IMS_PER_BATCH
        self.own = range(comm.get_rank(), self.total, comm.get_world_size())

    def __getitem__(self, number: int) -> list[dict] | UserError:
        try:
            return [self._pair(number * self.total + offset) for offset in self.own]
        except UserError as error:
            return error  # raised here, its message would gain the worker's traceback

    def _pair(self, position: int) -> dict:
        pair = {}
        if self.sources:
            place, part = divmod(position, len(self.sources))
            pair = self._draw(self.sources[part], f"source{part or ''}", place)
        if self.target:
            pair["target"] = self._draw(self.target, "target", position)
        return pair

    def _draw(self, records: Sequence[dict], domain: str, position: int) -> dict:
        epoch, place = divmod(position, len(records))
        order = _shuffled(len(records), derive_seed(self.seed, domain, "order", epoch))
        with seeded(derive_seed(self.seed, domain, position)):
            return self.mapper(records[order[place]])


@lru_cache(maxsize=8)
def _shuffled(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def _stream(batches: _Batches, start: int, processes: int, outlive_signals: bool) -> Batches:
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=itertools.count(start),
        num_workers=processes,
        collate_fn=_unchanged,
        generator=torch.Generator(),  # or starting it would take a number from the step's
        worker_init_fn=_ignore_signals if outlive_signals else None,
    )
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield batch


def _unchanged(batch: object) -> object:
    return batch


def _ignore_signals(_: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
