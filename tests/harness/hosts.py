"""A host of the test cluster: namespaces for processes, mounts, network, name and cgroups."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from harness.cgroups import Cgroup
from harness.commands import Command, Result, Word
from harness.directories import shared_directory
from harness.installation import SYSTEM_PATH
from harness.keepers import Keepers, alive, command_line, role
from harness.mounts import mounts

NAMESPACES = ["--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup"]
BOOT = Path(__file__).with_name("boot.sh")


class Host:
    def __init__(self, name: str, root: Path, cgroup_version: int, search_path: str) -> None:
        self.name = name
        #: This host's SSD as seen from outside; inside, all hosts have theirs at one path.
        self.ssd = shared_directory(root / "disks" / name)
        self._root = root
        self._search_path = search_path
        self._cgroup = Cgroup(f"{root.name}-{name}", cgroup_version)
        self._holder: Command | None = None
        self._commands: list[Command] = []
        self._clean: set[str] = set()
        self._inherited: set[Path] = set()
        self.keepers = Keepers(self.path)

    def boot(self) -> None:
        self._cgroup.create()
        unshare = ["unshare", *NAMESPACES, "--kill-child", "--mount-proc"]
        self._holder = Command(
            ["bash", BOOT, self._root, self.name, *self._cgroup.paths],
            env={"PATH": SYSTEM_PATH},
            wrapper=[*self._cgroup.wrapper(), *unshare],
        )
        self._holder.wait_for_output("BOOTED")
        self.pid = psutil.Process(self._holder.process.pid).children()[0].pid
        self._inherited = {mount.point for mount in mounts(self.pid)}

    def forget_keepers(self) -> None:
        self.keepers = Keepers(self.path)

    def path(self, inside: str | Path) -> Path:
        """How to reach one of this host's paths from outside."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def start(
        self,
        *words: Word,
        user: str = "root",
        env: Mapping[str, str] | None = None,
        cwd: Path = Path("/"),
        observe: Callable[[], None] = lambda: None,
    ) -> Command:
        variables = {"PATH": self._search_path, "USER": user, "LANG": "C.UTF-8"}
        variables |= {"HOME": str(self._root / "home" / user), **(env or {})}
        wrapper = [
            *self._cgroup.wrapper(),
            *("nsenter", f"--target={self.pid}", *NAMESPACES),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"),
            *("env", "-i", f"--chdir={cwd}", *(f"{k}={v}" for k, v in variables.items())),
        ]
        command = Command(words, {"PATH": SYSTEM_PATH}, wrapper=wrapper, observe=observe)
        self._commands = [*(c for c in self._commands if c.running), command]
        return command

    def run(self, *words: Word, user: str = "root", check: bool = True) -> Result:
        return self.start(*words, user=user).finish(check=check)

    def processes(self) -> list[psutil.Process]:
        """This host's processes, under the ids that they have outside it."""
        namespace = os.readlink(f"/proc/{self.pid}/ns/pid")
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                if os.readlink(f"/proc/{pid}/ns/pid") == namespace:
                    found.append(psutil.Process(pid))
        return [process for process in found if alive(process)]

    def daemons(self, wanted: str | None = None) -> list[psutil.Process]:
        """The product's daemons on this host, or those of one role."""
        return [p for p in self.processes() if role(p) and wanted in (None, role(p))]

    def received_bytes(self, interface: str) -> int:
        return int(self.path(f"/sys/class/net/{interface}/statistics/rx_bytes").read_text())

    def address(self, interface: str) -> str:
        shown = json.loads(self.run("ip", "-j", "-4", "address", "show", interface).stdout)
        return str(shown[0]["addr_info"][0]["local"])

    def mark_clean(self) -> None:
        self._clean = self._inventory()

    def leftovers(self) -> list[str]:
        """Processes, mounts, files and cgroups that have come since `mark_clean`."""
        return sorted(self._inventory() - self._clean)

    def shut_down(self) -> None:
        for command in self._commands:
            command.kill()
        if self._holder and self._holder.running:
            self._cgroup.thaw()
            if self._inherited:
                self._abort_fuse()
            self._holder.kill()
        self._cgroup.remove()

    def _abort_fuse(self) -> None:
        """A task that waits for a stuck daemon cannot be killed."""
        for mount in mounts(self.pid):
            if mount.kind.split(".")[0] == "fuse" and mount.point not in self._inherited:
                self.run("umount", "--no-canonicalize", "-fl", mount.point, check=False)

    def _inventory(self) -> set[str]:
        points = {mount.point for mount in mounts(self.pid)}
        found = {f"mount {point}" for point in points}
        found |= {f"process {' '.join(command_line(p))}" for p in self.processes()}
        # Slurm keeps its own cgroups, and a parent that all jobs share may stay.
        for cgroup in self._cgroup.children():
            if "slurm" not in cgroup and not cgroup.endswith(("nvm-staging", "system")):
                found.add(f"cgroup {cgroup}")
        for top in (Path("/run/nvm-staging"), Path("/dev/shm"), self._root / "ssd"):
            for directory, subdirectories, files in os.walk(self.path(top)):
                inside = top / Path(directory).relative_to(self.path(top))
                names = [name for name in subdirectories + files if name != "nvm-staging"]
                found |= {f"file {inside / name}" for name in names}
                subdirectories[:] = [name for name in subdirectories if inside / name not in points]
        return found
