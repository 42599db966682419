"""Child processes whose output goes to files, so that no stray daemon can hold a pipe open."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from harness.waiting import wait_until

Word = str | Path | int
Result = subprocess.CompletedProcess[str]


class Command:
    """A running command, in a process group of its own. Its standard input is a pipe."""

    def __init__(
        self,
        words: Sequence[Word],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        wrapper: Sequence[Word] = (),
        observe: Callable[[], None] = lambda: None,
    ) -> None:
        self.words = [str(word) for word in words]
        self._observe = observe
        self._stdout, self._stderr = _capture(), _capture()
        self.process = subprocess.Popen(
            [*map(str, wrapper), *self.words],
            stdin=subprocess.PIPE,
            stdout=self._stdout,
            stderr=self._stderr,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )

    @property
    def stdout(self) -> str:
        return _captured(self._stdout)

    @property
    def stderr(self) -> str:
        return _captured(self._stderr)

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def send(self, text: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(text.encode())
            self.process.stdin.flush()

    def signal_group(self, number: int) -> None:
        """Signal the command and its children, as a terminal does."""
        if self.running:
            os.killpg(self.process.pid, number)

    def wait_for_output(self, text: str, timeout: float = 60) -> None:
        def printed() -> bool:
            self._observe()
            running = self.running
            found = text in self.stdout
            assert found or running, f"ended without printing {text!r}:\n{self}"
            return found

        wait_until(printed, f"{text!r} from {shlex.join(self.words)}", timeout)

    def finish(self, timeout: float = 120, check: bool = False) -> Result:
        """End its input and wait for it."""

        def ended() -> bool:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(0.05)
            if self.running:
                self._observe()
            return not self.running

        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        wait_until(ended, f"the end of {shlex.join(self.words)}", timeout)
        assert not check or self.process.returncode == 0, str(self)
        return Result(self.words, self.process.returncode, self.stdout, self.stderr)

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            self.finish(10)

    def __str__(self) -> str:
        state = "running" if self.running else f"exit code {self.process.returncode}"
        return f"$ {shlex.join(self.words)}\n{self.stdout[-4000:]}{self.stderr[-4000:]}[{state}]"


def _capture() -> IO[bytes]:
    return tempfile.TemporaryFile("a+b")


def _captured(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
