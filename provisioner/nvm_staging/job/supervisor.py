"""Stands between a command and whoever signals it, as if nothing stood there."""

import contextlib
import os
import resource
import signal
from collections.abc import Callable
from typing import NoReturn

FORWARDED = signal.valid_signals() - {
    signal.SIGKILL,
    signal.SIGSTOP,
    signal.SIGCHLD,
    signal.SIGPIPE,
    # Job control must stop and continue the supervisor itself.
    signal.SIGTSTP,
    signal.SIGTTIN,
    signal.SIGTTOU,
}
_WATCHED = FORWARDED | {signal.SIGCHLD}
_BROADCAST_SECONDS = 0.1


def hold_signals() -> None:
    """From here on signals queue up, and none can end this process before the drain."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _WATCHED)


def release_signals() -> None:
    """For a child, which inherits the mask."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


class _Witness:
    """A sibling of the command, which tells whether the command got a signal by itself.

    A terminal, `timeout` and Slurm may signal the supervisor alone or all of its group, and the
    signal does not say which. Forwarding one of the latter would run the command's trap twice.
    """

    def __init__(self) -> None:
        questions, self._questions = os.pipe()
        self._answers, answers = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            self._serve(questions, answers)
        os.close(questions)
        os.close(answers)

    @staticmethod
    def _serve(questions: int, answers: int) -> NoReturn:
        try:
            os.dup2(questions, 0)
            os.dup2(answers, 1)
            # Above all the keeper's lifeline, which must close when the supervisor dies.
            os.closerange(2, os.sysconf("SC_OPEN_MAX"))
            while number := os.read(0, 1):
                seen = signal.sigtimedwait([number[0]], _BROADCAST_SECONDS)
                os.write(1, b"y" if seen else b"n")
        finally:
            os._exit(0)

    def saw(self, number: int) -> bool:
        try:
            os.write(self._questions, bytes([number]))
            return os.read(self._answers, 1) == b"y"
        except OSError:
            return False

    def close(self) -> None:
        os.close(self._questions)
        os.close(self._answers)
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def wait_for(child: int, on_terminate: Callable[[], None] = lambda: None) -> int:
    """Forward signals until the child ends. Returns its exit code, or minus its fatal signal."""
    with contextlib.closing(_Witness()) as witness:
        while True:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            number = signal.sigwait(_WATCHED)
            if number == signal.SIGCHLD:
                continue
            # A command that left the group, as a shell may, missed what the group got.
            if not witness.saw(number) or os.getpgid(child) != os.getpgrp():
                with contextlib.suppress(PermissionError):
                    os.kill(child, number)
            if number == signal.SIGTERM:
                on_terminate()


def exit_like(code: int) -> NoReturn:
    """End as the command did, by its signal too, so that shells and Slurm record the same."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    raise SystemExit(code if code >= 0 else 128 - code)
