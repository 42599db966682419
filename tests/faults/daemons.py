"""Finds, holds and kills the daemons of an area. It is called too often to list all processes."""

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from harness.keepers import alive, role
from harness.nodes import Nodes
from harness.waiting import wait_until


def _of_threads(pid: int, file: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                yield Path(f"/proc/{pid}/task/{thread}/{file}").read_text()


def daemons(area: Nodes, node: int) -> list[psutil.Process]:
    found = []
    for pid in " ".join(_of_threads(area.keepers[node].process.pid, "children")).split():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(pid)))
    return found


def daemon(area: Nodes, node: int, wanted: str) -> psutil.Process:
    """Waits for one that is being restarted."""

    def find() -> psutil.Process | None:
        return next((each for each in daemons(area, node) if role(each) == wanted), None)

    return wait_until(find, f"the {wanted} of node {node}")


def kill(victims: Iterable[psutil.Process]) -> None:
    victims = list(victims)
    for victim in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    wait_until(lambda: not any(map(alive, victims)), "the victims to die")


@contextlib.contextmanager
def stopped(process: psutil.Process) -> Iterator[None]:
    def stands_still() -> bool:
        states = [stat.rpartition(") ")[2][0] for stat in _of_threads(process.pid, "stat")]
        return set(states) <= set("Tt")

    process.suspend()
    try:
        wait_until(stands_still, "a process to stop")
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGCONT)


class Pause:
    """Holds whoever comes to that point first, on each node."""

    def __init__(self, area: Nodes, point: str) -> None:
        self._run_dirs = area.run_dirs
        self._point = point
        for run_dir in area.run_dirs:
            (run_dir / f"pause-{point}").touch()

    def held(self) -> list[int]:
        """The nodes on which a daemon is waiting there."""
        return [node for node, top in enumerate(self._run_dirs) if any(top.glob("paused-*"))]

    def close(self) -> None:
        for run_dir in self._run_dirs:
            (run_dir / f"pause-{self._point}").unlink(missing_ok=True)
            for marker in run_dir.glob("paused-*"):
                marker.unlink()
