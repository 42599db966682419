"""Small file systems that can be filled or broken."""

import contextlib
import fcntl
import os
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.directories import detach, public_directory

FS_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSH = 2


@contextlib.contextmanager
def small_disk(size: str, at: Path | None = None) -> Iterator[Path]:
    """ext4 on a loop device, which goes with its mount."""
    with public_directory() as top:
        point, image = at or top / "disk", top / "image"
        point.mkdir(exist_ok=True)
        make = ["mkfs.ext4", "-q", "-m0", "-b4096", str(image), size]
        subprocess.run(make, check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, point], check=True)
        try:
            point.chmod(0o1777)
            (point / "lost+found").rmdir()
            yield point
        finally:
            detach(point)


@contextlib.contextmanager
def filled(disk: Path, leaving: int = 0) -> Iterator[None]:
    with (disk / "filler").open("wb", buffering=0) as filler:
        for size in (1 << 20, 4096):
            with contextlib.suppress(OSError):
                while filler.write(bytes(size)):
                    pass
            os.fsync(filler.fileno())
        filler.truncate(filler.tell() - leaving)
    yield
    (disk / "filler").unlink()


def break_disk(disk: Path) -> None:
    """Every call gives EIO from now on."""
    top = os.open(disk, os.O_RDONLY)
    fcntl.ioctl(top, FS_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSH))
    os.close(top)
