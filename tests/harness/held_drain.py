"""Lets a backlog build up, and then drain at full speed."""

import contextlib
import fcntl
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.areas import Area
from harness.waiting import wait_until


@contextlib.contextmanager
def gate_shut(pfs: Path) -> Iterator[Callable[[], object]]:
    """This process has a lease on a file `gate`, so a drain that must change it waits to open it.
    Yields a function that waits for that. The kernel breaks a lease after 45 s.
    """
    (pfs / "gate").write_bytes(b"shut")
    (pfs / "gate").chmod(0o666)
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with (pfs / "gate").open() as gate:
            fcntl.fcntl(gate, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            yield lambda: wait_until(
                lambda: fcntl.fcntl(gate, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "the drain to wait"
            )
    finally:
        signal.signal(signal.SIGIO, handler)


@contextlib.contextmanager
def drain_held(area: Area) -> Iterator[Callable[[], object]]:
    with gate_shut(area.pfs) as await_drain:
        with (area.dir / "gate").open("r+b") as staged:
            staged.write(b"S")
        yield await_drain
