"""The errors that the command line shows as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class ReportedError(Exception):
    """Ends a command with its message and `exit_status`."""

    exit_status = 1


class UserError(ReportedError, ValueError):
    """A mistake in what the user gave. The message says what, where and what to do."""

    exit_status = 2


class Diverged(ReportedError, FloatingPointError):
    """Training met a loss or a weight that is not finite."""


class Interrupted(ReportedError):
    """A signal stopped the work, after what was done had been saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


@contextmanager
def building(what: str) -> Iterator[None]:
    """Detectron2 rejects a bad config with bare assertions and lookups; name it as the cause."""
    try:
        yield
    except UserError:
        raise
    except (AssertionError, LookupError, ValueError) as error:
        raise UserError(f"The config's {what} cannot be built: {error!r}.") from error
