"""Temporary directories that unprivileged users can reach, which pytest's own are not."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.mounts import mounts

# /tmp is often a tmpfs, and the SSD tier needs a disk.
DISK = Path(os.environ.get("NVM_TEST_DIR", "/var/tmp"))


@contextlib.contextmanager
def public_directory(parent: Path = DISK) -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix="nvm-test-", dir=parent))
    path.chmod(0o755)
    try:
        yield path
    finally:
        for mount in reversed(mounts()):
            if mount.point.is_relative_to(path):
                detach(mount.point)
        shutil.rmtree(path, ignore_errors=True)


def shared_directory(path: Path) -> Path:
    """Make a directory in which every user may create files."""
    path.mkdir(parents=True)
    path.chmod(0o1777)
    return path


def detach(point: Path) -> None:
    """Unmount even if busy or dead. `--force` also wakes whoever waits for a FUSE daemon."""
    as_root = ["umount", "--no-canonicalize", "--force", "--lazy", str(point)]
    if subprocess.run(as_root, capture_output=True).returncode != 0:
        subprocess.run(["fusermount3", "-uz", str(point)], capture_output=True)
