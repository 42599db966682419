"""Control groups for a cluster's hosts, nested below the caller's own."""

import contextlib
import os
from pathlib import Path

from harness.mounts import mounts
from harness.waiting import wait_until

SLURM_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"}
UNIFIED = ""


def own_cgroups() -> dict[str, Path]:
    """This process's cgroup in each mounted hierarchy, by the hierarchy's controllers."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in mounts():
            if controllers == UNIFIED:
                matches = mount.kind == "cgroup2"
            else:
                matches = mount.kind == "cgroup" and controllers.split(",")[0] in mount.options
            if matches and Path(path).is_relative_to(mount.root):
                found[controllers] = mount.point / Path(path).relative_to(mount.root)
    return found


def default_version() -> int:
    if chosen := os.environ.get("NVM_TEST_CGROUP"):
        return int(chosen)
    return 1 if "freezer" in own_cgroups() else 2


class Cgroup:
    """One host's cgroup in every hierarchy that it uses."""

    def __init__(self, name: str, version: int) -> None:
        self.paths = {
            controllers: parent / name
            for controllers, parent in own_cgroups().items()
            if (version == 2 and controllers == UNIFIED)
            or (version == 1 and SLURM_CONTROLLERS & set(controllers.split(",")))
        }
        assert self.paths, f"this machine has no cgroup v{version} hierarchy"

    def create(self) -> None:
        for controllers, path in self.paths.items():
            path.mkdir()
            if "cpuset" in controllers.split(","):
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (path / name).write_text((path.parent / name).read_text())

    def wrapper(self) -> list[str]:
        """Words that run the command after them in this cgroup."""
        script = 'until [ "$1" = -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
        return ["sh", "-ec", script, "sh", *map(str, self.paths.values()), "--"]

    def children(self) -> set[str]:
        return {
            f"{controllers}:{Path(directory).relative_to(path)}"
            for controllers, path in self.paths.items()
            for directory, _, _ in os.walk(path)
        }

    def thaw(self) -> None:
        """Frozen tasks, as of a suspended job, survive even SIGKILL under cgroup v1."""
        if freezer := self.paths.get("freezer"):
            for directory, _, _ in os.walk(freezer):
                with contextlib.suppress(OSError):
                    Path(directory, "freezer.state").write_text("THAWED")

    def remove(self) -> None:
        def removed() -> bool:
            for path in self.paths.values():
                for directory, _, _ in os.walk(path, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(directory)
            return not any(path.exists() for path in self.paths.values())

        wait_until(removed, "the cgroups to empty")
