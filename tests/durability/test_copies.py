"""`copies=2` between keepers in network namespaces. The second node is the deputy."""

import contextlib
import hashlib
import json
import random
import shutil
import signal
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from harness.held_drain import drain_held
from harness.keepers import alive, role
from harness.networks import address, star
from harness.nodes import Node, keepers_of
from harness.waiting import wait_until

MIB = 1 << 20
MIXED = [(6 * MIB, 16 * MIB), (6 * MIB, 0), (0, 16 * MIB)]
AMPLE = [(24 * MIB, 64 * MIB)] * 3


@contextlib.contextmanager
def mirrored(installation, sizes, **fields):
    with star(len(sizes) - 1, None) as networks:
        nodes = [Node(each, address(n), *sizes[n]) for n, each in enumerate(networks)]
        with keepers_of(installation, nodes, deputy_node=1, **fields) as area:
            area.ask("wait")
            yield area, networks


def held(area):
    return drain_held(SimpleNamespace(pfs=area.pfs, dir=area.mounts[0]))


def daemons(area, node):
    return [
        each for each in psutil.Process(area.keepers[node].process.pid).children() if role(each)
    ]


def digests(top):
    files = (path for path in top.iterdir() if path.is_file() and path.name != "gate")
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in files}


def tokens(area):
    return list(area.pfs.glob(".nvm-staging-*/deputy-is-current"))


def write(mount, name, content):
    (mount / name).write_bytes(content)
    return {name: hashlib.sha256(content).digest()}


def stop(area, nodes):
    for node in nodes:
        area.keepers[node].process.terminate()
    return [area.keepers[node].finish().returncode for node in nodes]


def test_small_tiers_of_all_kinds_keep_two_copies_while_daemons_are_killed(installation):
    rng, expected, done = random.Random(1), {}, threading.Event()
    victims = [(1, "deputy"), (1, "redis"), (0, "manager"), *((n, "benefactor") for n in range(3))]
    with mirrored(installation, MIXED) as (area, _):

        def kill_each():
            for node, wanted in victims:
                done.wait(0.3)
                for daemon in daemons(area, node):
                    if role(daemon) == wanted:
                        daemon.kill()
            done.set()

        killer = threading.Thread(target=kill_each)
        killer.start()
        written = 0
        while not done.is_set() or written < 150 * MIB:
            content = rng.randbytes(rng.randrange(MIB)) * rng.choice([1, 1, 30])
            expected |= write(rng.choice(area.mounts), f"f{rng.randrange(6)}", content)
            written += len(content)
        killer.join()
        assert area.ask("drain")["summary"]["warnings"] == []
        assert tokens(area)
        assert stop(area, range(3)) == [0, 0, 0]
        assert not list(area.pfs.glob(".nvm-staging*"))
        assert digests(area.pfs) == expected


def test_a_flipped_bit_is_mended_from_the_twin(installation):
    content = random.Random(2).randbytes(8 * MIB)
    with mirrored(installation, [(0, 64 * MIB)] * 2) as (area, _):
        with held(area):
            expected = write(area.mounts[0], "f", content)
            segments = list((area.pfs.parent / "ssd-0").glob("segments-0/0000[0-3]*.seg"))
            assert segments
            for segment in segments:
                wait_until(lambda s=segment: s.read_bytes().startswith(b"nvmseg"), "its checksums")
                with segment.open("r+b") as file:
                    damaged = bytes(byte ^ 1 for byte in file.read(4097)[4096:])
                    file.seek(4096)
                    file.write(damaged)
            assert digests(area.mounts[1]) == expected
        area.ask("drain")
        assert digests(area.pfs) == expected


def test_a_drain_that_runs_out_of_time_leaves_both_copies_of_the_metadata_current(installation):
    with mirrored(installation, AMPLE[:2], drain_rate=4 * MIB, stop_timeout=600) as (area, _):
        for n in range(30):
            write(area.mounts[0], f"f{n}", bytes(2 * MIB))
        deputy = area.keepers[1]
        area.keepers[0].process.terminate()
        while deputy.running:
            deputy.process.terminate()
            time.sleep(0.1)
        assert [keeper.finish().returncode for keeper in area.keepers] == [74, 74]
        assert tokens(area)


def test_a_deputy_that_comes_back_is_brought_up_to_date(installation):
    with mirrored(installation, AMPLE[:2]) as (area, _):
        (deputy,) = [each for each in daemons(area, 1) if role(each) == "deputy"]
        deputy.suspend()
        expected = write(area.mounts[0], "f", b"written meanwhile")
        assert not tokens(area)
        deputy.resume()
        wait_until(lambda: tokens(area), "the new copy")
        area.ask("drain")
        assert digests(area.pfs) == expected


def lose(area, networks, node):
    """As at a power cut, its peers hear nothing."""
    networks[node].shell("ip link set eth0 down")
    family = daemons(area, node)
    area.keepers[node].signal_group(signal.SIGKILL)
    wait_until(lambda: not any(map(alive, family)), "the node's daemons to die")
    shutil.rmtree(area.run_dirs[node])
    shutil.rmtree(area.pfs.parent / f"ssd-{node}")


@pytest.mark.timeout(300)
def test_the_job_goes_on_and_drains_when_the_deputys_node_is_lost(installation):
    rng, expected = random.Random(3), {}
    with mirrored(installation, AMPLE) as (area, networks):
        with held(area):
            for node, mount in enumerate(area.mounts):
                expected |= write(mount, f"rank{node}", rng.randbytes(5 * MIB + node))
            lose(area, networks, 1)
        expected |= write(area.mounts[0], "later", rng.randbytes(3 * MIB))
        assert digests(area.mounts[2]) == expected
        warnings = area.ask("drain")["summary"]["warnings"]
        assert any("n1 stopped answering" in line for line in warnings)
        assert any("n0 had only one copy" in line for line in warnings)
        assert not tokens(area)
        assert stop(area, [0, 2]) == [0, 0]
        assert digests(area.pfs) == expected


def test_with_one_copy_the_files_of_a_lost_node_are_named(installation):
    with star(1, None) as networks:
        nodes = [Node(each, address(n), *AMPLE[n]) for n, each in enumerate(networks)]
        with keepers_of(installation, nodes) as area:
            area.ask("wait")
            previous = write(area.pfs, "rank1", b"previous") | write(area.pfs, "LATEST", b"1")
            with held(area) as await_drain:
                await_drain()
                arrives = write(area.mounts[0], "rank0", bytes(MIB))
                write(area.mounts[1], "rank1", bytes(MIB))
                write(area.mounts[0], "LATEST", b"2")
                lose(area, networks, 1)
            assert stop(area, [0]) == [74]
            result = json.loads((area.run_dirs[0] / "result.json").read_text())
            assert "on n1" in result["error"]
            assert result["summary"]["missing_files"] == ["LATEST", "rank1"]
            assert result["summary"]["lost_files"] == ["rank1"]
            (hidden,) = area.pfs.glob(".nvm-staging-*")
            shutil.rmtree(hidden)
            assert digests(area.pfs) == previous | arrives
