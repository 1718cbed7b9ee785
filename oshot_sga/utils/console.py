"""What a process shows: results on standard output, logs and errors on standard error."""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from oshot_sga.utils.errors import ReportedError, UserError

_LOGGERS = {"oshot_sga": logging.INFO, "detectron2.utils.events": logging.INFO}
_FORMAT = logging.Formatter("[%(asctime)s] %(message)s", "%H:%M:%S")
#: What was logged before there was a file. A run that is refused must not write to its folder.
_EARLY = MemoryHandler(capacity=sys.maxsize, flushLevel=sys.maxsize)


def start_logging(file: Path | None = None) -> None:
    """Log to standard error, and to `file` if given. Other workers than the first only warn."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr), _EARLY]
    if file and comm.is_main_process():
        file.parent.mkdir(parents=True, exist_ok=True)
        handlers[1] = logging.FileHandler(file, encoding="utf-8")
    for handler in handlers:
        handler.setFormatter(_FORMAT)
    while _EARLY not in handlers and _EARLY.buffer:
        handlers[1].handle(_EARLY.buffer.pop(0))
    for name, level in _LOGGERS.items():
        logger = logging.getLogger(name)
        logger.handlers = list(handlers)
        logger.propagate = False
        logger.setLevel(level if comm.is_main_process() else logging.ERROR)


def _print_failure(message: str, status: int) -> None:
    print(message, file=sys.stderr)


def run_command(
    command: Callable[..., int | None],
    *args: Any,
    report: Callable[[str, int], None] = _print_failure,
) -> int:
    """Run `command` and return its exit status; an expected failure becomes one message."""
    _EARLY.buffer.clear()
    start_logging()
    warnings.filterwarnings("ignore", "torch.meshgrid")  # from Detectron2's anchors
    warnings.filterwarnings("ignore", module="PIL")  # of unused metadata, and sizes in our limit
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # we check its weights ourselves
    try:
        return command(*args) or 0
    except (ReportedError, OSError) as error:
        status = getattr(error, "exit_status", UserError.exit_status)
        report(f"oshot-sga: {error}", status)
        return status
    except KeyboardInterrupt:
        return 130
