"""The one trainer. Methods differ in their model, loader and hooks, never in this loop."""

import logging
import time
from contextlib import closing
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase, create_ddp_model, hooks
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from detectron2.utils.events import CommonMetricPrinter, EventStorage, JSONWriter

from oshot_sga import compat
from oshot_sga.adaptation import AdaptiveDetector
from oshot_sga.checkpoint import last_checkpoint, load_weights, read_checkpoint, save_checkpoint
from oshot_sga.config import last_phase_start
from oshot_sga.data.loader import Batches, build_train_loader
from oshot_sga.engine.ema import EMAHook
from oshot_sga.engine.optimizer import build_optimizer
from oshot_sga.engine.preparation import prepare_run, warn_of_overlap
from oshot_sga.engine.resuming import check_continuation
from oshot_sga.engine.sampling import ProgressiveSamplingHook
from oshot_sga.engine.starting_weights import check_start
from oshot_sga.engine.testing import Tester, device_name
from oshot_sga.utils.errors import Diverged, Interrupted, UserError, building
from oshot_sga.utils.files import remove_partial_files
from oshot_sga.utils.seeding import derive_seed, seeded
from oshot_sga.utils.signals import on_stop_signal

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Used like `DefaultTrainer`, on CPUs too. A resumed run ends where an unbroken one would.

    A step's pictures and random numbers follow from the seed and the number of steps taken, so
    that number is all the state they have.
    """

    build_train_loader = staticmethod(build_train_loader)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        cfg, self.data = prepare_run(cfg)
        self.cfg = cfg
        self.tester = Tester(cfg, self.data.classes)
        warn_of_overlap(self.data, self.tester.datasets)
        with seeded(cfg.SEED), building("MODEL"):
            self.detector = build_model(cfg).train()
        device = self.detector.device
        self.model = create_ddp_model(
            self.detector,
            device_ids=[device] if device.type == "cuda" else None,
            broadcast_buffers=False,
        )
        with building("SOLVER"):
            self.optimizer = build_optimizer(cfg, self.detector)
            self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        self.max_iter, self.output_dir = cfg.SOLVER.MAX_ITER, Path(cfg.OUTPUT_DIR)
        self.steps_taken = self._steps_saved = 0  # SGA's pre-epoch takes steps too
        self._fingerprints = self.data.fingerprints()
        self._loaded, self._stop_signal, self._pictures = False, 0, ""

        averaged = cfg.SOLVER.AVERAGE_SPAN or cfg.SELF_TRAINING.ENABLED
        self._ema = EMAHook(cfg, data=self.data) if averaged else None
        gate = (
            ProgressiveSamplingHook(cfg, data=self.data, outlive_signals=True)
            if cfg.SGA.SAMPLING
            else None
        )
        self.register_hooks([hooks.LRScheduler(), self._ema, gate])

    def resume_or_load(self, resume: bool = True) -> None:
        """Go on from OUTPUT_DIR's last checkpoint if asked to and able, or else start the run."""
        cfg, last = self.cfg, last_checkpoint(self.output_dir)
        if not (resume and last) and (last or any(self.output_dir.glob("model_*.pth"))):
            advice = "Go on with --resume" if last else "Name one in a file last_checkpoint there"
            raise UserError(
                f"{self.output_dir} holds another run's checkpoints. {advice}, or set another "
                "OUTPUT_DIR."
            )
        if path := last or cfg.SOLVER.BRANCH_FROM:
            self._continue_from(path, branching=not last)
        else:
            check_start(cfg)
            if cfg.MODEL.WEIGHTS:
                new_classes = cfg.MODEL.NEW_CLASSES
                load_weights(
                    self.detector, cfg.MODEL.WEIGHTS, training=True, new_classes=new_classes
                )
        if cfg.DATASETS.TEST:
            AdaptiveDetector(cfg, self.detector)  # refuses a method that these weights cannot serve
        self._loaded = True
        comm.synchronize()  # nobody writes to the folder before all have looked at it

    def train(self) -> dict:
        """Train, save model_final.pth, and return the results on DATASETS.TEST."""
        if not self._loaded:
            self.resume_or_load(resume=False)
        self._batches = self._open_loader()
        if comm.is_main_process():
            self.output_dir.mkdir(parents=True, exist_ok=True)
            remove_partial_files(self.output_dir)
            writers = [
                CommonMetricPrinter(self.max_iter),
                JSONWriter(self.output_dir / "metrics.json"),
            ]
            self.register_hooks([hooks.PeriodicWriter(writers)])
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
        return self.tester.evaluate(self.detector, self.max_iter) if self.cfg.DATASETS.TEST else {}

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
            _interrupt(stop)
        if evaluate:
            with on_stop_signal(_interrupt):
                self.tester.evaluate((self._ema and self._ema.average) or self.detector, done)

    def run_step(self) -> None:
        self._save_stop_or_evaluate()
        start = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - start
        seed = derive_seed(self.cfg.SEED, "step", self.steps_taken, comm.get_rank())
        self.optimizer.zero_grad()
        with seeded(seed, self.detector.device):
            with self.detector.register_forward_pre_hook(self._note_pictures):
                self._note_pictures(self.detector, (batch,))
                losses = self.model(batch)
            finite = torch.stack(list(losses.values())).isfinite().tolist()
            if bad := [name for name, ok in zip(losses, finite, strict=True) if not ok]:
                raise FloatingPointError(f"{', '.join(bad)} is not finite.")
            sum(losses.values()).backward()
        compat.after_backward(self)
        if self.detector.rotation_head_rests(batch):
            self.detector.rotation_head.zero_grad()  # or DDP's zeros would let momentum move it
        self.optimizer.step()
        self.steps_taken += 1
        compat.write_metrics(losses, data_time, self.iter)
        self.storage.put_scalar("time", time.perf_counter() - start)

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
            save_checkpoint(
                self.output_dir / f"{name}.pth",
                self.detector,
                self.cfg,
                iteration=self.iter - 1,
                optimizer=self.optimizer.state_dict(),
                scheduler=self.scheduler.state_dict(),
                trainer=self.state_dict() | {"iteration": self.iter - 1},
                last_phase_start=last_phase_start(self.cfg),
                steps_taken=self.steps_taken,
                evaluations=self.tester.history,
                fingerprints=self._fingerprints,
            )

    def _continue_from(self, path: str, branching: bool) -> None:
        checkpoint = read_checkpoint(path)
        check_continuation(self.cfg, self._fingerprints, path, checkpoint, branching)
        load_weights(self.detector, path)
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        self.load_state_dict(checkpoint["trainer"])
        self.scheduler.load_state_dict(checkpoint["scheduler"])
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate  # the saved one may be from a shorter schedule
        self.start_iter = checkpoint["iteration"] + 1
        self.steps_taken = self._steps_saved = checkpoint["steps_taken"]
        self.tester.history = checkpoint["evaluations"]


def _interrupt(signal_number: int) -> None:
    raise Interrupted("Stopped and saved. Go on with the same command and --resume.", signal_number)
