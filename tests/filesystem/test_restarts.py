"""What was closed survives the death of a daemon, and the job goes on."""

import hashlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.held_drain import drain_held
from harness.waiting import wait_until


def digests(top):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in top.iterdir()}


@pytest.mark.parametrize(
    "victims", [["manager"], ["redis"], ["benefactor"], ["manager", "redis", "benefactor"]], ids=str
)
def test_daemons_are_killed_while_the_job_writes(staging, victims):
    rng, expected, kills = random.Random(1), {}, []
    with staging.open(benefactors="m:6M,s:16M,ms:6M+16M", drain_rate="50M") as area:
        done = threading.Event()

        def kill_again_and_again():
            while not done.wait(0.4):
                for daemon in [each for role in victims for each in area.daemons(role)]:
                    try:
                        daemon.kill()
                        kills.append(daemon.pid)
                    except psutil.NoSuchProcess:
                        pass
                if len(kills) >= 4 * len(victims):
                    done.set()

        killer = threading.Thread(target=kill_again_and_again)
        killer.start()
        try:
            while not done.is_set():
                name, content = f"f{rng.randrange(8)}", rng.randbytes(rng.randrange(3 << 20))
                (area.dir / "new").write_bytes(content)
                os.rename(area.dir / "new", area.dir / name)
                expected[name] = hashlib.sha256(content).digest()
                assert (area.dir / name).read_bytes() == content
        finally:
            done.set()
            killer.join()
        assert digests(area.dir) == expected
    assert digests(staging.pfs) == expected
    assert staging.leftovers() == []


def test_closed_files_outlive_the_mount(staging):
    content = random.Random(2).randbytes(6 << 20)
    area = staging.open(drain_rate="4M")
    (area.dir / "closed").write_bytes(content)
    (mount,) = area.daemons("mount")
    mount.kill()
    wait_until(lambda: not area.daemons("mount"), "the mount to die")
    result = area.close()
    assert (staging.pfs / "closed").read_bytes() == content
    assert "lost its mount" in result.stderr
    assert staging.leftovers() == []


@pytest.mark.parametrize("victim", ["manager", "redis"])
def test_a_daemon_is_killed_amid_small_files(staging, victim):
    """They come so fast that commits go to the log, and the drain works an epoch ahead."""
    count = 5000
    with staging.open() as area:

        def write(numbers):
            for number in numbers:
                (area.dir / str(number)).write_text(f"file {number}")

        def kill():
            (daemon,) = area.daemons(victim)
            daemon.kill()

        with drain_held(area), ThreadPoolExecutor() as pool:
            writers = [pool.submit(write, range(first, count, 2)) for first in (0, 1)]
            wait_until((area.dir / "1000").exists, "the first files")
            kill()
            for writer in writers:
                writer.result()
        wait_until((area.pfs / "0").exists, "the drain to start")
        kill()
    (staging.pfs / "gate").unlink()
    found = {path.name: path.read_text() for path in staging.pfs.iterdir()}
    assert found == {str(number): f"file {number}" for number in range(count)}
    assert staging.leftovers() == []
