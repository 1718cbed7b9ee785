"""Real training processes, and the module that they `--import` to be stopped at a chosen step."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from detectron2.utils import comm
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.tiny import TINY, as_words

ROOT = Path(__file__).parent.parent


def start_training(name, *settings, flags=(), launcher=(), stop=""):
    """`stop` is `SIGNAL,STEP`: the whole job gets that signal in that optimizer step."""
    command = [sys.executable, *launcher, "tools/train_net.py", "--config-file", name, *flags]
    return subprocess.Popen(
        [*command, "--import", "tests.processes", *as_words(TINY, *settings)],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "STOP_AT": stop},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status, err
    return out, err


def _stop_at(name, step):
    steps = []

    def count(*_):
        steps.append(1)
        if len(steps) == int(step) and comm.is_main_process():
            os.killpg(0, signal.Signals[name])

    register_optimizer_step_post_hook(count)


if os.environ.get("STOP_AT"):
    _stop_at(*os.environ["STOP_AT"].split(","))
