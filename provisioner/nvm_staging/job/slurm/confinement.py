"""Takes the keeper out of slurmd's surroundings, and ends whatever it leaves."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator

from nvm_staging.errors import say
from nvm_staging.job.directories import PREFIX
from nvm_staging.policy.units import GIB

HEADROOM = GIB
"""Beyond the tmpfs: the daemons, Redis, and pages on their way to the PFS."""
_KILL_SECONDS = 5


def _write(path: str, value: object) -> None:
    with open(os.open(path, os.O_WRONLY), "w") as file:
        file.write(str(value))


def _hierarchies() -> Iterator[tuple[str, bool, bool]]:
    """Each one's mount point, whether it is of version 2, and whether it controls memory."""
    with open("/proc/self/mounts", errors="replace") as mounts:
        rows = [line.split() for line in mounts]
    for _, path, kind, options, *_ in rows:
        if kind == "cgroup":
            yield path, False, "memory" in options.split(",")
        elif kind == "cgroup2":
            yield path, True, os.path.exists(f"{path}/cgroup.controllers") and _has_memory(path)


def _has_memory(root: str) -> bool:
    with open(f"{root}/cgroup.subtree_control") as file:
        return "memory" in file.read().split()


def _leave_slurmd(area: str, limit: int) -> str | None:
    """Returns the cgroup made for the area. A restart of slurmd would kill all in its own."""
    hierarchies = list(_hierarchies())
    # The area's own goes where memory is controlled; in the others, the root will do.
    own = max(hierarchies, key=lambda each: (each[2], each[1]), default=None)
    made = None
    for hierarchy in hierarchies:
        root, unified, has_memory = hierarchy
        try:
            if hierarchy is own:
                root = f"{root}/{PREFIX}{area}"
                os.makedirs(root, exist_ok=True)
                made = root
                if has_memory:
                    _write(f"{root}/memory.{'max' if unified else 'limit_in_bytes'}", limit)
            _write(f"{root}/cgroup.procs", os.getpid())
        except OSError as error:
            say(f"warning: area {area} cannot enter the cgroup {root}: {error.strerror}")
    return made


def enter(area: str, tmpfs_bytes: int) -> str | None:
    """Put this process where the keeper belongs; the keeper inherits that. Returns its cgroup."""
    cgroup = _leave_slurmd(area, tmpfs_bytes + HEADROOM)
    with contextlib.suppress(OSError):
        _write("/proc/self/oom_score_adj", 0)
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    return cgroup


def dissolve(cgroup: str) -> None:
    """Kill what is left in an area's cgroup, and remove it."""
    deadline = time.monotonic() + _KILL_SECONDS
    while os.path.isdir(cgroup) and time.monotonic() < deadline:
        with contextlib.suppress(OSError), open(f"{cgroup}/cgroup.procs") as members:
            for pid in map(int, members.read().split()):
                if pid > 0:  # Those of another pid namespace read as 0.
                    os.kill(pid, signal.SIGKILL)
        try:
            os.rmdir(cgroup)
        except OSError:
            time.sleep(0.01)


def start_time(pid: int) -> int | None:
    """Tells a live process from a later one with its id. None once it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else int(fields[19])
