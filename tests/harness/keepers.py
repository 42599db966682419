"""Watches the processes under a command or a node, and the keepers among them."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command_line(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def role(process: psutil.Process) -> str | None:
    """`keeper`, `manager`, `benefactor`, `mount` or `redis`; None for any other process."""
    words = command_line(process) or [""]
    if Path(words[0]).name == "nvm-stagingd" and len(words) > 1:
        return words[1]
    return "redis" if "redis-server" in words[0] or "valkey-server" in words[0] else None


class Keepers:
    """Remembers each keeper's configuration and log, which vanish when its area ends."""

    def __init__(self, locate: Callable[[str], Path] = Path) -> None:
        self._locate = locate
        self.configs: dict[str, dict[str, Any]] = {}
        self._logs: dict[str, str] = {}

    def observe(self, processes: list[psutil.Process]) -> None:
        for process in processes:
            words = command_line(process)
            if role(process) == "keeper" and "--config" in words[:-1]:
                with contextlib.suppress(OSError, ValueError):
                    config = json.loads(self._read(words[words.index("--config") + 1]))
                    self.configs[config["run_dir"]] = config
        self._read_logs()

    def logs(self) -> dict[str, str]:
        self._read_logs()
        return dict(self._logs)

    def _read_logs(self) -> None:
        for run_dir in self.configs:
            log = f"{run_dir}/daemons.log"
            with contextlib.suppress(OSError):
                self._logs[log] = self._read(log)

    def _read(self, path: str) -> str:
        return self._locate(path).read_text(errors="replace")
