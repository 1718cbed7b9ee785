"""SGA's progressive sampling: train on the easier half of the pairs, whichever half that is."""

import copy
import statistics
from collections.abc import Callable
from functools import partial
from itertools import chain, islice

from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase, LRScheduler
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, get_event_storage
from tqdm import trange

from oshot_sga.data.loader import Batches, build_train_loader
from oshot_sga.data.training_set import TrainingSet
from oshot_sga.modeling import CrossDomainRCNN
from oshot_sga.modeling.scopes import unwrapped


class ProgressiveSamplingHook(HookBase):
    """Eq. 7 of SGA, for any trainer. Register it last.

    It replaces each pair above the threshold with a spare one before the model sees the batch,
    so a rejection is no iteration, and every worker runs as many forwards as the others.
    """

    @configurable
    def __init__(
        self,
        *,
        spare_batches: Callable[..., Batches],
        epoch_pairs: int,
        pre_epoch_steps: int,
        threshold: float | None = None,
        max_draws: int = 20,
    ) -> None:
        """
        Args:
            spare_batches: gives the stream of replacements from its batch number `start` on.
            epoch_pairs: after so many draws over all workers, their median is the threshold.
            threshold: the first one. None: train `pre_epoch_steps` ungated to find it, then
                start again from the initial weights.
        """
        self._spare_batches, self._max_draws = spare_batches, max_draws
        self._epoch_pairs, self._pre_epoch_steps = epoch_pairs, pre_epoch_steps
        self.threshold = threshold
        self.history: list[float] = []  # the hardness of every pair drawn in this epoch
        self._spares_used = [0] * comm.get_world_size()
        self._pre_epoch: dict = {}
        self._drawn: list[float] = []  # on this worker, in this step
        self._pairs = 0  # that it trains on in this step

    @classmethod
    def from_config(
        cls, cfg: CfgNode, data: TrainingSet | None = None, outlive_signals: bool = False
    ) -> dict:
        steps = max(round(cfg.SGA.EPOCH * cfg.SOLVER.MAX_ITER), 1)
        spares = cfg.clone()
        spares.defrost()
        spares.SOLVER.IMS_PER_BATCH = comm.get_world_size()  # one pair at a time
        return {
            "spare_batches": partial(
                build_train_loader, spares, data, stream="spare", outlive_signals=outlive_signals
            ),
            "epoch_pairs": steps * cfg.SOLVER.IMS_PER_BATCH,
            "pre_epoch_steps": steps,
            "threshold": cfg.SGA.THRESHOLD if cfg.SGA.THRESHOLD >= 0 else None,
            "max_draws": cfg.SGA.MAX_DRAWS,
        }

    def before_train(self) -> None:
        self._spares = self._spare_batches(start=self._spares_used[comm.get_rank()])
        self._handle = self.trainer.model.register_forward_pre_hook(self._gate, prepend=True)
        if self.threshold is None:
            self._run_pre_epoch()

    def after_step(self) -> None:
        drawn, pairs = self._share_draws()
        get_event_storage().put_scalar("sga/acceptance_rate", pairs / drawn)
        get_event_storage().put_scalar("sga/threshold", self.threshold, smoothing_hint=False)
        if len(self.history) >= self._epoch_pairs:
            self._end_epoch()

    def after_train(self) -> None:
        if hasattr(self, "_handle"):
            self._handle.remove()
            self._spares.close()

    def state_dict(self) -> dict:
        return {
            "threshold": self.threshold,
            "history": self.history,
            "spares_used": self._spares_used,
            "pre_epoch": self._pre_epoch,
        }

    def load_state_dict(self, state: dict) -> None:
        self.threshold, self.history = state["threshold"], list(state["history"])
        self._pre_epoch, used = state["pre_epoch"], list(state["spares_used"])
        same_workers = len(used) == len(self._spares_used)
        self._spares_used = used if same_workers else [max(used)] * len(self._spares_used)

    def _gate(self, model: CrossDomainRCNN, args: tuple[list[dict]]) -> tuple[list[dict]] | None:
        if not model.training:
            return None
        self._pairs += len(args[0])
        return ([self._accept(unwrapped(model), pair) for pair in args[0]],)

    def _accept(self, model: CrossDomainRCNN, first: dict) -> dict:
        """The first pair that is easy enough, with its backbone pass for the step to reuse."""
        easiest = float("inf"), first
        for pair in islice(chain([first], chain.from_iterable(self._spares)), self._max_draws):
            encoded = model.encode_pair(pair)
            hardness = encoded.stages.hardness.mean().item()
            self._drawn.append(hardness)
            # Written so that NaN passes, for the trainer to report.
            if self.threshold is None or not hardness > self.threshold:
                return pair | {"encoded": encoded}
            easiest = min(easiest, (hardness, pair), key=lambda entry: entry[0])
            del encoded  # its graph would otherwise live through the next draw
        return easiest[1]

    def _share_draws(self) -> tuple[int, int]:
        """Make every worker's draws known to all, and count those drawn and those trained on."""
        draws, self._drawn = comm.all_gather(self._drawn), []
        pairs, self._pairs = self._pairs, 0
        for rank, values in enumerate(draws):
            self._spares_used[rank] += len(values) - pairs
            self.history += values
        return sum(map(len, draws)), pairs * len(draws)

    def _end_epoch(self) -> None:
        self.threshold, self.history = statistics.median(self.history), []

    def _run_pre_epoch(self) -> None:
        trainer = self.trainer
        parts = {"model": unwrapped(trainer.model), "optimizer": trainer.optimizer}
        if schedule := next((x for x in trainer._hooks if isinstance(x, LRScheduler)), None):
            parts["scheduler"] = schedule.scheduler
        state = self._pre_epoch = self._pre_epoch or {
            "steps": 0,
            "initial": copy.deepcopy({name: part.state_dict() for name, part in parts.items()}),
        }
        quiet = not comm.is_main_process()
        with EventStorage(trainer.iter):  # its losses are not the run's
            for _ in trange(state["steps"], self._pre_epoch_steps, desc="Pre-epoch", disable=quiet):
                trainer.run_step()
                if "scheduler" in parts:
                    parts["scheduler"].step()
                self._share_draws()
                state["steps"] += 1
        for name, part in parts.items():
            part.load_state_dict(state["initial"][name])
        self._pre_epoch = {}
        self._end_epoch()
