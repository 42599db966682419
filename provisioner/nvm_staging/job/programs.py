"""Finds the programs that an area needs. Slurm's hooks have no PATH to go by."""

import os
import sys

from nvm_staging.errors import CannotStart


def find(*names: str) -> str | None:
    """Look beside this installation first, so that both halves are of one version."""
    scripts = os.path.dirname(sys.executable)
    # Three levels above site-packages, for `pip install --user` and `--prefix`.
    prefix = os.path.join(os.path.dirname(__file__), *[".."] * 5)
    folders = [scripts, f"{prefix}/bin", *os.get_exec_path(), "/usr/local/bin", "/usr/bin"]
    candidates = (os.path.join(f, name) for f in folders if os.path.isabs(f) for name in names)
    return next((os.path.normpath(path) for path in candidates if _runnable(path)), None)


def _runnable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def daemon() -> str:
    if path := find("nvm-stagingd"):
        return path
    raise CannotStart("nvm-stagingd was not found; install nvm-staging again with pip")


def redis_server(configured: str | None) -> str:
    if configured:
        if _runnable(configured):
            return configured
        raise CannotStart(
            f"there is no Redis at {configured}; install it, or mend the site's redis_server"
        )
    if path := find("redis-server", "valkey-server"):
        return path
    raise CannotStart("redis-server was not found; install Redis (apt install redis-server)")
