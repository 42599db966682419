"""Failures that reach the user as one line and an exit code, never as a traceback."""

import contextlib
import os


class StagingError(Exception):
    """The message names the cause and the fix."""

    exit_code = 1


class BadInput(StagingError):
    exit_code = 2


class DrainFailed(StagingError):
    exit_code = os.EX_IOERR


class CannotStart(StagingError):
    exit_code = os.EX_TEMPFAIL


def line(message: object) -> bytes:
    text = " ".join(str(message).splitlines())
    return f"nvm-staging: {text}\n".encode(errors="backslashreplace")


def say(message: object) -> None:
    """Write one line to standard error. A closed terminal must not stop a drain."""
    with contextlib.suppress(OSError):
        os.write(2, line(message))
