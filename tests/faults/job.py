"""Takes the application through the schemes. One that is killed is started again at that step."""

import contextlib
import json
import random
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from faults import application
from faults.application import Step
from faults.history import History, Violation, look_at
from faults.schemes import all_schemes
from harness.nodes import Nodes
from harness.waiting import wait_until

T = TypeVar("T")
FIRST_FLUSH = 12
FLUSHES_PER_STEP = 0.02


class Job:
    def __init__(self, area: Nodes, seed: int) -> None:
        self.history = History()
        #: Held to change or check the history, and to keep the next step from starting.
        self.lock = threading.Lock()
        self.mounts = list(area.mounts)
        self.step: Step | None = None
        self.steps = self.flushes = 0
        self._area = area
        self._seed = seed
        self._using: list[Path] = []
        self._ending = self._abandoned = False
        self._process = self._start()
        self._runner = ThreadPoolExecutor(1).submit(self._run)

    def wait_for(self, probe: Callable[[], T], what: str) -> T:
        """Raises the job's failure at once."""

        def probe_while_it_runs() -> T:
            if self._runner.done():
                self._runner.result()
            return probe()

        return wait_until(probe_while_it_runs, what)

    def kill(self) -> None:
        self._process.kill()

    def lose(self, mount: Path) -> None:
        self.mounts.remove(mount)
        # Closing one descriptor vouches for a file, though another node may not have closed its.
        if self.step and self.step.verb == "write together" and mount in self._using:
            self.history.excuse(self.step.path)

    def abandon(self) -> None:
        self._ending = self._abandoned = True

    def finish(self) -> None:
        self._ending = True
        self._runner.result(240)

    def close(self) -> None:
        self.abandon()
        self.kill()

    def _start(self) -> "subprocess.Popen[str]":
        words = [sys.executable, "-IS", application.__file__]
        return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def _run(self) -> None:
        rng = random.Random(self._seed)
        for step in all_schemes(random.Random(self._seed)):
            with self.lock:
                if self._ending:
                    break
                self.step = step
                self.history.begin(step)
            self.steps += 1
            self._insist(step, rng)
            if self.steps == FIRST_FLUSH or rng.random() < FLUSHES_PER_STEP:
                self._flush()
        self._process.communicate()

    def _insist(self, step: Step, rng: random.Random) -> None:
        again = False
        while True:
            with self.lock:
                if self._abandoned:
                    return
                count = len(self.mounts) if step.verb == "write together" else 1
                self._using = rng.sample(self.mounts, count)
            reply = self._ask([step, [str(mount) for mount in self._using], again])
            if reply.isdigit():
                break
            if reply and set(self._using) <= set(self.mounts):
                raise Violation(f"{step} failed with {reply}")
            self._process.communicate()
            self._process, again = self._start(), True
        with self.lock:
            self.step = None
            self.history.acknowledge()
        if step.verb == "read" and int(reply) != self.history.states[-1][step.path]:
            raise Violation(f"{step} gave wrong bytes")

    def _ask(self, request: object) -> str:
        """The reply is empty if the application has been killed."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return str(self._process.stdout.readline()).strip()

    def _flush(self) -> None:
        try:
            self._area.ask("flush")
        except (OSError, ValueError, AssertionError):
            if self._abandoned:
                return
            raise
        with self.lock:
            if not self._abandoned:
                self.history.check(look_at(self._area.pfs), drained=True)
                self.flushes += 1


@contextlib.contextmanager
def job_in(area: Nodes, seed: int) -> Iterator[Job]:
    with contextlib.closing(Job(area, seed)) as job:
        yield job
