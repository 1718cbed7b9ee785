"""The one trainer. Methods differ in their model, loader and hooks, never in this loop."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase, create_ddp_model, default_writers, hooks
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, EventWriter

from oshot_sga.adaptation import AdaptiveDetector
from oshot_sga.checkpoint import Checkpoint, last_checkpoint, load_weights, save_checkpoint
from oshot_sga.checkpoint.provenance import in_short, provenance, recipe
from oshot_sga.config import flatten, last_phase_start, with_our_keys
from oshot_sga.data.loader import Batches, build_train_loader
from oshot_sga.data.training_set import TrainingSet
from oshot_sga.detectors import Detectron2Detector
from oshot_sga.engine import compat
from oshot_sga.engine.ema import EMAHook
from oshot_sga.engine.optimizer import build_optimizer
from oshot_sga.engine.preparation import prepare_run, warn_of_overlap
from oshot_sga.engine.resuming import changes_since
from oshot_sga.engine.sampling import ProgressiveSamplingHook
from oshot_sga.engine.starting_weights import extra_heads, read_start
from oshot_sga.engine.testing import Tester, device_name
from oshot_sga.evaluation.results import RESULTS_FILE
from oshot_sga.modeling import CrossDomainRCNN
from oshot_sga.modeling.scopes import sharing_weights
from oshot_sga.teaching.teachers import FrozenTeacher
from oshot_sga.utils.errors import Diverged, Interrupted, UserError, building
from oshot_sga.utils.files import locked, remove_partial_files
from oshot_sga.utils.seeding import derive_seed, seeded
from oshot_sga.utils.signals import on_stop_signal

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Used like `DefaultTrainer`, on CPUs too. A resumed run ends where an unbroken one would.

    A step's pictures and random numbers follow from the seed and the number of steps taken, so
    that number is all the state they have.
    """

    build_train_loader = staticmethod(build_train_loader)
    #: Whether a step may leave some weights without a gradient, which DDP has to be told.
    has_idle_weights = False
    #: What the messages tell the user to do after a stop, and after a refused resume.
    to_go_on = "Go on with the same command and --resume."
    to_start_anew = "start a new run in another OUTPUT_DIR, with that file as MODEL.WEIGHTS"

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        cfg, self.data = self.prepare(cfg)
        self.cfg = cfg
        self.tester = Tester(cfg, self.data.classes)
        self.tester.overlap = warn_of_overlap(self.data, self.tester.datasets)
        with seeded(cfg.SEED), building("MODEL"):
            self.detector: Any = self.build_model(cfg).train()
        device = self.detector.device
        self.model = create_ddp_model(
            self.detector,
            device_ids=[device] if device.type == "cuda" else None,
            broadcast_buffers=False,
            find_unused_parameters=self.has_idle_weights,
        )
        with building("SOLVER"):
            self.optimizer = build_optimizer(cfg, self.detector)
            self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        self.max_iter, self.output_dir = cfg.SOLVER.MAX_ITER, Path(cfg.OUTPUT_DIR)
        self.steps_taken = self._steps_saved = 0  # SGA's pre-epoch takes steps too
        self._fingerprints = self.data.fingerprints()
        self._origins: dict[str, str] = {}  # the provenance of the weights that it learns from
        self._extra_heads: dict[str, torch.Tensor] = {}
        self._loaded = self._holds_folder = False
        self._stop_signal, self._pictures = 0, ""

        averaged = cfg.SOLVER.AVERAGE_SPAN or cfg.SELF_TRAINING.ENABLED
        self._ema = EMAHook(cfg, data=self.data) if averaged else None
        if self._ema and isinstance(teacher := self._ema.teacher, FrozenTeacher):
            self._fingerprints["teacher's weights"] = teacher.detector.digest
            if cfg.SELF_TRAINING.TEACHER:
                self._origins["SELF_TRAINING.TEACHER"] = in_short(teacher.detector.provenance)
        gate = (
            ProgressiveSamplingHook(cfg, data=self.data, outlive_signals=True)
            if cfg.SGA.SAMPLING
            else None
        )
        self.register_hooks([hooks.LRScheduler(), self._ema, gate])

    def prepare(self, cfg: CfgNode) -> tuple[CfgNode, TrainingSet]:
        return prepare_run(cfg)

    def build_model(self, cfg: CfgNode) -> torch.nn.Module:
        boxes_only = with_our_keys(cfg)
        boxes_only.MODEL.MASK_ON = boxes_only.MODEL.KEYPOINT_ON = False
        return build_model(boxes_only)

    def build_writers(self) -> list[EventWriter]:
        return default_writers(str(self.output_dir), self.max_iter)

    def resume_or_load(self, resume: bool = True) -> None:
        """Go on from OUTPUT_DIR's last checkpoint if asked to and able, or else start the run."""
        cfg, last = self.cfg, last_checkpoint(self.output_dir)
        if not (resume and last) and (last or any(self.output_dir.glob("model_*.pth"))):
            advice = "Go on with --resume" if last else "Name one in a file last_checkpoint there"
            raise UserError(
                f"{self.output_dir} holds another run's checkpoints. {advice}, or set another "
                "OUTPUT_DIR."
            )
        if (results := self.output_dir / RESULTS_FILE).exists() and not (
            last and _is_runs(results)
        ):
            raise UserError(f"{results} is not this run's. Move it, or set another OUTPUT_DIR.")
        if path := last or cfg.SOLVER.BRANCH_FROM:
            checkpoint: Checkpoint | None = self._continue_from(path, branching=not last)
        elif checkpoint := read_start(cfg):
            load_weights(
                self.detector, checkpoint, training=True, new_classes=cfg.MODEL.NEW_CLASSES
            )
            self._origins["MODEL.WEIGHTS"] = in_short(provenance(checkpoint))
        self._extra_heads = extra_heads(cfg, checkpoint)
        Checkpoint.forget()
        if cfg.DATASETS.TEST:
            AdaptiveDetector(cfg, self.detector)  # refuses a method that these weights cannot serve
        self._loaded = True
        comm.synchronize()  # nobody writes to the folder before all have looked at it

    @contextmanager
    def holding_folder(self) -> Iterator[None]:
        """Keep other commands out of OUTPUT_DIR. `train` does so itself."""
        if self._holds_folder or not comm.is_main_process():
            yield
            return
        with locked(self.output_dir):
            self._holds_folder = True
            try:
                yield
            finally:
                self._holds_folder = False

    def train(self) -> dict:
        """Train, save model_final.pth, and return the results on DATASETS.TEST."""
        with self.holding_folder():
            if not self._loaded:
                self.resume_or_load(resume=False)
            self._run_steps()
            return self._evaluate(self.detector) if self.cfg.DATASETS.TEST else {}

    def _run_steps(self) -> None:
        self._batches = self._open_loader()
        if comm.is_main_process():
            remove_partial_files(self.output_dir)
            self.register_hooks([hooks.PeriodicWriter(self.build_writers())])
        logger.info(
            "Training %s from iteration %d to %d on %d x %s",
            self.cfg.RUN_NAME,
            self.start_iter,
            self.max_iter,
            comm.get_world_size(),
            device_name(self.detector.device),
        )
        self.iter = self.start_iter
        with (
            on_stop_signal(lambda number: setattr(self, "_stop_signal", number)),
            EventStorage(self.iter) as self.storage,
            closing(self._batches),
        ):
            try:
                self.before_train()
                while self.iter < self.max_iter:
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    self.iter += 1
                self._save("model_final")
            except FloatingPointError as error:
                raise Diverged(
                    f"Training diverged at iteration {self.iter}: {error} The pictures were "
                    f"{self._pictures}. No checkpoint holds this step; try a lower SOLVER.BASE_LR."
                ) from error
            finally:
                self.after_train()

    def _evaluate(self, model: torch.nn.Module) -> dict:
        cfg = self.cfg
        detector = Detectron2Detector(cfg, sharing_weights(model), self.data.classes)
        detector.provenance = recipe(flatten(cfg), self._origins, self._fingerprints, self.iter)
        return self.tester.evaluate(detector, self.iter)

    def _save_stop_or_evaluate(self) -> None:
        """Just before a step every part's state is whole, in SGA's pre-epoch too."""
        cfg, done = self.cfg, self.iter
        stop = max(comm.all_gather(self._stop_signal))
        period = cfg.TEST.EVAL_PERIOD if cfg.DATASETS.TEST else 0
        evaluate = period > 0 and done > 0 and done % period == 0
        if self.steps_taken > self._steps_saved:
            if done and done == last_phase_start(cfg):
                self._save("model_pretrained")
            if stop or evaluate or (done or self.steps_taken) % cfg.SOLVER.CHECKPOINT_PERIOD == 0:
                self._save(f"model_{done - 1:07d}" if done else "model_pre_epoch")
        if stop:
            self._interrupt(stop)
        if evaluate:
            with on_stop_signal(self._interrupt):
                self._evaluate((self._ema and self._ema.average) or self.detector)
            comm.synchronize()  # this wait has our timeout under any torch, unlike the next gather

    def _interrupt(self, signal_number: int) -> None:
        raise Interrupted(f"Stopped and saved. {self.to_go_on}", signal_number)

    def run_step(self) -> None:
        self._save_stop_or_evaluate()
        start = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - start
        seed = derive_seed(self.cfg.SEED, "step", self.steps_taken, comm.get_rank())
        self.optimizer.zero_grad()
        size = self.cfg.SOLVER.IMS_PER_PASS or len(batch)
        losses: dict = defaultdict(float)
        with seeded(seed, self.detector.device):
            for first in range(0, len(batch), size):
                part, is_last = batch[first : first + size], first + size >= len(batch)
                for name, loss in self._run_pass(part, len(part) / len(batch), is_last).items():
                    losses[name] += loss
        compat.after_backward(self)
        if isinstance(self.detector, CrossDomainRCNN) and self.detector.rotation_head_rests(batch):
            self.detector.rotation_head.zero_grad()  # or DDP's zeros would let momentum move it
        self.optimizer.step()
        self.steps_taken += 1
        compat.write_metrics(losses, data_time, self.iter)
        self.storage.put_scalar("time", time.perf_counter() - start)

    def _run_pass(self, part: list[dict], share: float, is_last: bool) -> dict[str, torch.Tensor]:
        """Add a part's `share` to the batch's gradient, and return that share of its losses."""
        # Workers exchange gradients only once they are whole.
        exchanging = nullcontext if is_last else getattr(self.model, "no_sync", nullcontext)
        with exchanging(), self.detector.register_forward_pre_hook(self._note_pictures):
            self._note_pictures(self.detector, (part,))
            losses = {name: share * loss for name, loss in self.model(part).items()}
            finite = torch.stack(list(losses.values())).isfinite().tolist()
            if bad := [name for name, ok in zip(losses, finite, strict=True) if not ok]:
                raise FloatingPointError(f"{', '.join(bad)} is not finite.")
            sum(losses.values()).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _open_loader(self) -> Batches:
        if self.build_train_loader is not build_train_loader:  # overridden, as in DefaultTrainer
            return (batch for batch in self.build_train_loader(self.cfg))
        return build_train_loader(self.cfg, self.data, start=self.steps_taken, outlive_signals=True)

    def _note_pictures(self, _: object, args: tuple[list[dict]]) -> None:
        """Called again from the model, as the gate may have replaced pairs by then."""
        pictures = [x for pair in args[0] for x in (pair, pair.get("target", {}))]
        self._pictures = ", ".join(x["file_name"] for x in pictures if "file_name" in x)

    def _save(self, name: str) -> None:
        self._steps_saved = self.steps_taken
        if bad := [k for k, p in self.detector.named_parameters() if not p.isfinite().all()]:
            raise FloatingPointError(f"{bad[0]} is not finite.")
        if comm.is_main_process():
            weights = self.detector.state_dict()
            weights.update(self._extra_heads)
            save_checkpoint(
                self.output_dir / f"{name}.pth",
                weights,
                self.cfg,
                iteration=self.iter - 1,
                optimizer=self.optimizer.state_dict(),
                scheduler=self.scheduler.state_dict(),
                trainer=self.state_dict() | {"iteration": self.iter - 1},
                last_phase_start=last_phase_start(self.cfg),
                steps_taken=self.steps_taken,
                evaluations=self.tester.history,
                fingerprints=self._fingerprints,
                origins=self._origins,
            )

    def _continue_from(self, path: str, branching: bool) -> Checkpoint:
        checkpoint = Checkpoint.read(path)
        if changes := changes_since(checkpoint, self.cfg, self._fingerprints, branching):
            raise UserError(
                f"This run cannot go on from {path}: {'; '.join(changes)}. Undo that, or "
                f"{self.to_start_anew}."
            )
        load_weights(self.detector, checkpoint)
        state = checkpoint.contents
        try:
            self.optimizer.load_state_dict(state["optimizer"])
            self.load_state_dict(state["trainer"])
            self.scheduler.load_state_dict(state["scheduler"])
            self._origins = dict(state.get("origins", {}))
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"The training state in {path} is damaged: {error!r}.") from error
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate  # the saved one may be from a shorter schedule
        self.start_iter = state["iteration"] + 1
        self.steps_taken = self._steps_saved = state["steps_taken"]
        self.tester.history = state["evaluations"]
        return checkpoint


def _is_runs(results: Path) -> bool:
    """Only a training run's results have a history."""
    try:
        return bool(json.loads(results.read_bytes())["history"])
    except (ValueError, LookupError, TypeError):
        return False
