"""The errors that the command line shows as one message, without a traceback."""


class ReportedError(Exception):
    """Ends a command with its message and `exit_status`."""

    exit_status = 1


class UserError(ReportedError, ValueError):
    """A mistake in what the user gave. The message says what, where and what to do."""

    exit_status = 2
