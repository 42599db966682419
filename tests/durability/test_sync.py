"""What `fsync` waits for. The reboot is emulated: the SSD's file system is cut off, unflushed."""

import contextlib
import fcntl
import os
import random
import shutil
import struct
import subprocess

import pytest

from harness.directories import public_directory
from harness.waiting import wait_until

SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2


class Disk:
    def __init__(self, root):
        self.image, self.point = root / "image", root / "disk"
        self.point.mkdir()
        with self.image.open("wb") as image:
            image.truncate(256 << 20)
        subprocess.run(["mkfs.ext4", "-q", self.image], check=True)
        self.mount()

    def mount(self):
        subprocess.run(["mount", "-o", "loop,commit=600", self.image, self.point], check=True)

    def lose_power(self):
        fd = os.open(self.point, os.O_RDONLY)
        fcntl.ioctl(fd, SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        os.close(fd)


@pytest.fixture
def disk():
    with public_directory() as root:
        yield Disk(root)


def reboot(staging, disk):
    """The daemons, the DRAM and the page cache go."""
    disk.lose_power()
    staging.kill()
    for config in staging.keepers.configs.values():
        shutil.rmtree(os.path.dirname(config["run_dir"]))
    wait_until(lambda: subprocess.run(["umount", disk.point]).returncode == 0, "the unmount")
    disk.mount()
    (segments,) = disk.point.glob("*/segments-*")
    (segments / "made-in-boot").unlink()
    (segments / "made-in-boot").symlink_to("an earlier one")


@pytest.mark.parametrize("benefactors", ["ms:12M+64M", "s:64M"])
def test_with_sync_ssd_what_was_acknowledged_survives_a_reboot(staging, disk, benefactors):
    rng = random.Random(5)
    contents = {name: rng.randbytes(size) for name, size in [("large", 20 << 20), ("small", 99)]}
    area = staging.open(sync="ssd", benefactors=benefactors, ssd_dir=disk.point, drain_rate="100K")
    for name, content in contents.items():
        (area.dir / "new").write_bytes(content)
        (area.dir / "new").rename(area.dir / name)
    still_open = os.open(area.dir / "open", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
    os.write(still_open, b"synced")
    reboot(staging, disk)
    with contextlib.suppress(OSError):
        os.close(still_open)
    assert not (staging.pfs / "large").exists()
    # A write that was under way has made the log longer, and got no further.
    for log in disk.point.glob("*/redis/**/*.incr.aof"):
        os.truncate(log, log.stat().st_size + 5000)

    staging.cli("recover", "--ssd-dir", disk.point, check=True)
    found = {path.name: path.read_bytes() for path in staging.pfs.iterdir()}
    assert found == contents | {"open": b"synced"}


def test_without_it_a_reboot_gives_no_wrong_bytes(staging, disk):
    (staging.pfs / "checkpoint").write_text("previous")
    area = staging.open(benefactors="s:64M", ssd_dir=disk.point, drain_rate="1K")
    (benefactor,) = area.daemons("benefactor")
    (area.dir / "checkpoint").write_bytes(b"x" * 500_000)
    # The metadata and the segment's name happen to have reached the disk, but not its bytes.
    benefactor.suspend()
    for path in [*disk.point.glob("*/redis/**/*"), *disk.point.glob("*/manifest.json")]:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)
    reboot(staging, disk)

    result = staging.cli("recover", "--ssd-dir", disk.point)
    expected = b"previous" if result.returncode else b"x" * 500_000
    assert (staging.pfs / "checkpoint").read_bytes() == expected


def test_sync_ssd_holds_writers_back_when_the_ssd_is_full(staging):
    script = 'head -c 40M /dev/urandom | tee copy > "$NVM_STAGING_DIR/f"'
    staging.run(script, sync="ssd", memory="24M", ssd="4M")
    assert (staging.pfs / "f").read_bytes() == (staging.pfs / "copy").read_bytes()
    assert staging.leftovers() == []


def test_with_sync_pfs_fsync_is_a_flush(staging):
    content = random.Random(6).randbytes(2 << 20)
    with staging.open(sync="pfs", drain_rate="4M") as area:
        with (area.dir / "new").open("wb", buffering=0) as file:
            file.write(content)
            os.fsync(file.fileno())
            assert (staging.pfs / "new").read_bytes() == content
        (area.dir / "slow").write_bytes(content)
        (area.dir / "new").rename(area.dir / "final")
        area.shell("sync .")
        assert (staging.pfs / "final").exists()

        fd = os.open(area.dir / "direct", os.O_WRONLY | os.O_CREAT | os.O_DSYNC)
        os.write(fd, content)
        assert (staging.pfs / "direct").read_bytes() == content
        os.close(fd)
