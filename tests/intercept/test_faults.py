"""Writers that die or stop, and a mount that dies."""

import os
import signal
from pathlib import Path

import pytest

from harness.waiting import wait_until

MIB = 1 << 20
SMALL = {"memory": "6M", "ssd": "8M", "intercept": "on"}
# The source's second half is past the end of its file, so the copy faults in the middle.
DIES_WHILE_COPYING = """
import mmap, os, signal
signal.signal(signal.SIGBUS, signal.SIG_DFL)
source = os.memfd_create("source"); os.ftruncate(source, 1 << 19)
torn = mmap.mmap(source, 1 << 19); os.ftruncate(source, 1 << 18)
fd = os.open("{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.write(fd, b"a" * (1 << 18))
os.write(fd, torn)
"""
ENDLESS = """
import os
fd = os.open("endless", os.O_WRONLY | os.O_CREAT)
block = bytes(1 << 18)
os.write(fd, block)
print("writing", flush=True)
while True: os.pwrite(fd, block, 0)
"""


def python(staging, area, program):
    in_mount = f"import os; os.chdir(os.environ['NVM_STAGING_DIR'])\n{program}"
    return staging.start("python3", "-c", in_mount, env=area.env)


def test_writers_killed_in_mid_copy_replace_nothing_and_keep_no_room(staging):
    names = [f"c{number}" for number in range(8)]
    for name in names:
        (staging.pfs / name).write_text("good")
    with staging.open(**SMALL) as area:
        for name in names:
            writer = python(staging, area, DIES_WHILE_COPYING.format(name=name))
            assert writer.finish().returncode == -signal.SIGBUS
        area.shell("dd if=/dev/zero of=after bs=1M count=30")
    for name in names:
        assert (staging.pfs / name).read_text() == "good"
        assert (staging.pfs / f"{name}.partial").read_bytes() == b"a" * (1 << 18)
    assert (staging.pfs / "after").stat().st_size == 30 * MIB


def test_a_kill_is_noticed_whichever_thread_wrote_and_whoever_opened(staging):
    (staging.pfs / "c").write_text("good")
    program = (
        "import os, threading; t = threading.Thread(target=os.write, args=(1, bytes(1 << 20)));"
        "t.start(); t.join(); os.kill(os.getpid(), 9)"
    )
    with staging.open(**SMALL) as area:
        area.shell(f"exec 5> c; python3 -c '{program}' >&5 || exec 5>&-")
    assert (staging.pfs / "c").read_text() == "good"
    assert (staging.pfs / "c.partial").stat().st_size == MIB


def test_a_kill_is_noticed_if_a_vfork_child_wrote_first(staging, installation):
    installation.compile(Path(__file__).with_name("killed_after_vfork.c"))
    (staging.pfs / "parent").write_text("good")
    with staging.open(memory="48M", intercept="on") as area:
        area.shell("exec 5> parent; killed_after_vfork >&5 || exec 5>&-")
    assert (staging.pfs / "parent").read_text() == "good"
    assert (staging.pfs / "child").stat().st_size == MIB // 4


@pytest.mark.parametrize("intercept", ["on", "off"])
def test_threads_killed_before_their_first_write_replace_nothing(staging, intercept):
    """Which thread closes the file is a matter of chance, hence the repeats."""
    names = [f"c{number}" for number in range(12)]
    for name in names:
        (staging.pfs / name).write_text("good")
    program = f"""
import threading, time
for number, name in enumerate({names}):
    if os.fork():
        os.wait()
        continue
    for _ in range(3): threading.Thread(target=time.sleep, args=(60,)).start()
    opener = threading.Thread(target=os.open, args=(name, os.O_WRONLY | os.O_TRUNC))
    if number % 2: opener.run()
    else: opener.start(); opener.join()
    os.kill(os.getpid(), 9)
"""
    with staging.open(**SMALL | {"intercept": intercept}) as area:
        python(staging, area, program).finish(check=True)
    assert [(staging.pfs / name).read_text() for name in names] == ["good"] * len(names)


def test_a_stopped_writer_holds_nobody_up(staging):
    with staging.open(**SMALL) as area:
        writer = python(staging, area, ENDLESS)
        writer.wait_for_output("writing")
        for _ in range(3):
            writer.signal_group(signal.SIGSTOP)
            area.shell("dd if=/dev/zero of=other bs=1M count=20; stat endless")
            writer.signal_group(signal.SIGCONT)
        writer.signal_group(signal.SIGKILL)
        writer.finish()
    assert (staging.pfs / "other").read_bytes() == bytes(20 * MIB)


def test_an_idle_writer_gives_its_room_back_and_goes_on(staging):
    program = """
with open("idle", "wb", buffering=0) as file:
    for letter in b"ab":
        file.write(bytes([letter]) * 200_000); print(chr(letter), flush=True); input()
"""
    with staging.open(**SMALL) as area:
        writer = python(staging, area, program)
        writer.wait_for_output("a")
        wait_until(lambda: area.status()["ssd_bytes"] >= 200_000, "the segment to move on")
        area.shell("dd if=/dev/zero of=other bs=1M count=20")
        writer.send("\n\n")
        writer.finish(check=True)
    assert (staging.pfs / "idle").read_bytes() == b"a" * 200_000 + b"b" * 200_000


def test_the_first_write_after_the_mount_died_is_an_error(staging):
    program = """
fd = os.open("c", os.O_WRONLY | os.O_CREAT)
os.write(fd, bytes(1 << 17)); print("written", flush=True); input()
try: os.write(fd, bytes(1 << 17))
except OSError as error: print(os.strerror(error.errno))
"""
    area = staging.open(**SMALL)
    writer = python(staging, area, program)
    writer.wait_for_output("written")
    (mount,) = area.daemons("mount")
    mount.kill()
    wait_until(lambda: not os.path.exists(area.dir / "."), "the mount to die")
    writer.send("\n")
    assert "not connected" in writer.finish().stdout
    area.close(check=False)


@pytest.mark.parametrize("role", ["benefactor", "manager"])
def test_a_writer_goes_on_when_another_daemon_dies(staging, role):
    data = os.urandom(MIB)
    (staging.root / "block").write_bytes(data)
    program = f"""
block = open("{staging.root}/block", "rb").read()
with open("c", "wb") as file:
    for number in range(40):
        file.write(block)
        if number == 10: print("started", flush=True); input()
"""
    with staging.open(**SMALL) as area:
        writer = python(staging, area, program)
        writer.wait_for_output("started")
        area.daemons(role)[0].kill()
        writer.send("\n")
        writer.finish(check=True)
    assert (staging.pfs / "c").read_bytes() == data * 40


def test_a_scribbled_log_does_not_end_the_mount(staging):
    program = """
import mmap
fd = os.open("victim", os.O_WRONLY | os.O_CREAT)
os.write(fd, bytes(1 << 17))
with open(os.environ["NVM_STAGING_FAST_PATH"] + "/board", "r+b") as board:
    log = mmap.mmap(board.fileno(), 1 << 16, offset=512 << 10)
log[8:] = (bytes(8) + b"\\xff" * 24) * 2047 + bytes(24)
log[8:16] = b"\\xff" * 8
"""
    with staging.open(**SMALL) as area:
        python(staging, area, program).finish(check=True)
        area.shell("dd if=/dev/zero of=after bs=1M count=20")
    assert (staging.pfs / "after").read_bytes() == bytes(20 * MIB)
