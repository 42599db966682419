"""`flock` and `fcntl` locks hold across nodes, and carry data with them."""

import errno
import fcntl
import os
import random
import signal
import sqlite3
import struct
from pathlib import Path

import pytest

from harness.commands import Command
from harness.nodes import three_nodes
from harness.waiting import wait_until

FLOCK = "hhqqi4x"
KINDS = ["flock", "lockf"]
HOLD = "f = open('f', 'a+'); fcntl.{}(f, fcntl.LOCK_EX); print('HELD'); sys.stdin.read()"


def attempt(call, *arguments):
    try:
        call(*arguments)
    except BlockingIOError:
        return False
    return True


def is_free(path, kind):
    with path.open("r+") as file:
        return attempt(getattr(fcntl, kind), file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def ranged(file, command, kind, start, length):
    answer = fcntl.fcntl(file, command, struct.pack(FLOCK, kind, os.SEEK_SET, start, length, 0))
    return struct.unpack(FLOCK, answer)


def await_blocked(command):
    command.wait_for_output("ASKING")
    wchan = Path(f"/proc/{command.process.pid}/wchan")
    wait_until(lambda: "request" in wchan.read_text(), "the process to wait for the mount")


def test_random_ranges_are_granted_as_by_the_kernel(place, tmp_path):
    rng = random.Random(1)
    local = [(tmp_path / "f").open("a+") for _ in range(4)]
    staged = [(view / "f").open("a+") for view in [*place.views, place.a]]
    try:
        for step in range(1500):
            owner, start, length = rng.randrange(4), rng.randrange(40), rng.randrange(12)
            kind = rng.choice([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK, fcntl.F_UNLCK])
            results = []
            for file in (local[owner], staged[owner]):
                found = ranged(file, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length)[0]
                granted = attempt(ranged, file, fcntl.F_OFD_SETLK, kind, start, length)
                results.append((found == fcntl.F_UNLCK, granted))
            assert results[0] == results[1], f"step {step}"
    finally:
        for file in local + staged:
            file.close()


def test_who_owns_a_lock_and_what_ends_it(place):
    with (place.a / "f").open("w+") as first, (place.b / "f").open("r+") as other:
        fcntl.lockf(first, fcntl.LOCK_EX, 10, 5)
        assert ranged(other, fcntl.F_GETLK, fcntl.F_RDLCK, 0, 0) == (fcntl.F_WRLCK, 0, 5, 10, 0)
        fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        (place.a / "f").open().close()
        fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)

        fcntl.flock(first, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.close(os.dup(other.fileno()))
        assert not attempt(fcntl.flock, first, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_lock_is_free_as_soon_as_its_file_is_closed(place):
    (place.a / "f").touch()
    for turn in range(150):
        with (place.views[turn % 3] / "f").open("r+" if turn % 2 else "r") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert is_free(place.a / "f", "flock")


COUNT = """
lock, how = getattr(fcntl, sys.argv[1]), sys.argv[2]
fd = os.open("f", os.O_RDWR)
mapped = mmap.mmap(fd, 0) if how == "mmap" else None
for _ in range(60):
    lock(fd, fcntl.LOCK_EX)
    old = mapped[:] if mapped else os.pread(fd, 1 << 17, 0)
    assert old == old[:4] * (1 << 15), "torn"
    new = (int.from_bytes(old[:4], "big") + 1).to_bytes(4, "big") * (1 << 15)
    if mapped:
        mapped[:] = new
    else:
        os.pwrite(fd, new, 0)
    lock(fd, fcntl.LOCK_UN)
"""


@pytest.mark.parametrize(("kind", "how"), [("lockf", "calls"), ("flock", "mmap")])
def test_a_counter_under_a_lock_loses_no_step(place, kind, how):
    (place.a / "f").write_bytes(bytes(1 << 17))
    for counter in [place.python(node, COUNT, kind, how) for node in (0, 0, 1, 2)]:
        counter.finish(check=True)
    assert (place.drained() / "f").read_bytes() == (240).to_bytes(4, "big") * (1 << 15)


def test_sqlite_is_shared_by_three_nodes(place):
    script = """import sqlite3
db = sqlite3.connect("db", timeout=100, isolation_level=None)
db.execute("create table if not exists t (node, n)")
for n in range(15):
    db.execute("insert into t values (?, ?)", (sys.argv[1], n))"""
    for writer in [place.python(node, script, node) for node in range(3)]:
        writer.finish(check=True)
    drained = sqlite3.connect(place.drained() / "db")
    assert drained.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert len(set(drained.execute("select * from t"))) == 45
    drained.close()


@pytest.mark.parametrize("kind", KINDS)
def test_waiters_block_nothing_and_end_on_a_signal(place, kind):
    holder = place.python(0, HOLD.format(kind))
    holder.wait_for_output("HELD")
    crowd = place.python(
        1,
        f"""f = open('f', 'r+')
for _ in range(20):
    if not os.fork():
        fcntl.{kind}(open('f', 'r+'), fcntl.LOCK_EX); os._exit(0)
print('ASKING'); fcntl.{kind}(f, fcntl.LOCK_EX); fcntl.{kind}(f, fcntl.LOCK_UN)
assert [os.wait()[1] for _ in range(20)] == [0] * 20""",
    )
    handler = "signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))"
    waiter = f"{handler}; f = open('f', 'r+'); print('ASKING'); fcntl.{kind}(f, fcntl.LOCK_EX)"
    await_blocked(crowd)
    for number, code in [(signal.SIGALRM, 7), (signal.SIGKILL, -signal.SIGKILL)]:
        await_blocked(command := place.python(1, waiter))
        command.signal_group(number)
        assert command.finish().returncode == code
    (place.b / "other").write_text("served")
    assert crowd.running
    holder.kill()
    crowd.finish(check=True)


def test_locks_outlive_the_manager_and_redis_but_not_their_mount_or_node(installation):
    with three_nodes(installation, old_kernel=False) as area:
        here, holders = area.mounts[0], []
        try:
            for node, name in [(1, "f"), (2, "g")]:
                words = ["flock", area.mounts[node] / name, "sh", "-c", "echo HELD; cat"]
                holders.append(Command(words))
                holders[-1].wait_for_output("HELD")
            for victim in ("manager", "redis"):
                (daemon := area.daemon(0, victim)).kill()
                wait_until(lambda daemon=daemon: not daemon.is_running(), "its end")
                assert not is_free(here / "f", "flock")
            cut_off = (area.mounts[2] / "h").open("wb", buffering=0)
            fcntl.lockf(cut_off, fcntl.LOCK_EX)
            area.keepers[2].signal_group(signal.SIGSTOP)
            area.daemon(1, "mount").kill()
            for name in "fg":
                Command(["flock", here / name, "true"]).finish(check=True)
            with (here / "h").open("r+b") as heir:
                fcntl.lockf(heir, fcntl.LOCK_EX)
                heir.write(b"the heir's")
            with pytest.raises(OSError, match=os.strerror(errno.EIO)), cut_off:
                cut_off.write(b"too late")
            assert (here / "h").read_bytes() == b"the heir's"
            with pytest.raises(OSError, match=os.strerror(errno.ENOTCONN)):
                (area.mounts[1] / "f").stat()
            warnings = area.ask("drain")["summary"]["warnings"]
            assert "n2 stopped answering and lost its lock on g" in warnings
        finally:
            area.keepers[2].signal_group(signal.SIGCONT)
            for holder in holders:
                holder.kill()
