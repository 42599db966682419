"""Data passes through every kind of benefactor, and can be read back from each tier."""

import json
import os
import random

import pytest

from harness.waiting import wait_until

MIB = 1 << 20


def data(mebibytes, seed=0):
    return random.Random(seed).randbytes(mebibytes * MIB)


@pytest.mark.parametrize(
    "benefactors", ["m:6M", "s:8M", "ms:6M+8M", "m:6M,s:8M", "m:3M,m:12M,s:4M,ms:3M+16M"]
)
def test_an_open_file_larger_than_the_tiers_is_written_to_the_pfs_once(staging, benefactors):
    content, summary = data(100), staging.root / "home/summary.json"
    with staging.open(benefactors=benefactors, summary=summary) as area:
        with open(area.dir / "big", "w+b", buffering=0) as file:
            assert file.write(content) == len(content)
            assert os.pread(file.fileno(), len(content) + 1, 0) == content
            assert not (area.pfs / "big").exists()
        assert (area.dir / "big").read_bytes() == content
    assert (staging.pfs / "big").read_bytes() == content
    figures = json.loads(summary.read_text())
    assert figures["written_bytes"] == figures["pfs_bytes"] == len(content)
    assert sum(each["received_bytes"] for each in figures["benefactors"]) == len(content)
    assert (figures["ssd_bytes"] > 0) == ("s" in benefactors)
    assert staging.leftovers() == []


@pytest.mark.parametrize("benefactors", ["ms:6M+128M", "m:6M,s:128M"])
def test_undrained_data_is_read_back_from_the_ssd(staging, benefactors):
    content = data(24)
    area = staging.open(benefactors=benefactors, drain_rate="1K")
    with open(area.dir / "f", "w+b", 0) as file:
        file.write(content)
        wait_until(
            lambda: all(each["memory_used_bytes"] == 0 for each in area.status()["benefactors"]),
            "the agent to empty the buffers",
        )
        status = area.status()
        assert (status["pfs_bytes"], status["ssd_bytes"]) == (0, len(content))
        assert os.pread(file.fileno(), len(content), 0) == content


def test_an_open_file_starts_to_drain_long_before_it_fills_the_ssd(staging):
    with staging.open(benefactors="ms:6M+256M") as area, open(area.dir / "f", "wb", 0) as file:
        file.write(data(24))
        wait_until(lambda: area.status()["pfs_bytes"] > 0, "the drain to start")
        assert not (area.pfs / "f").exists()


def test_the_drain_rate_is_a_cap_and_full_tiers_hold_the_writer_back(staging):
    summary = staging.root / "home/summary.json"
    script = 'head -c 24M /dev/zero > "$NVM_STAGING_DIR/f"'
    staging.run(script, benefactors="ms:3M+4M", drain_rate="12M", summary=summary)
    figures = json.loads(summary.read_text())
    assert figures["pfs_bytes"] / figures["drain_seconds"] <= 12 * MIB * 1.1
    assert figures["stall_seconds"] > 0
    assert (staging.pfs / "f").stat().st_size == 24 * MIB


def test_what_a_truncation_removed_does_not_come_back_from_the_shadow(staging):
    content = data(20)
    with staging.open(benefactors="m:3M") as area, open(area.dir / "f", "wb", 0) as file:
        file.write(content)
        file.truncate(100)
        file.truncate(len(content))
    assert (staging.pfs / "f").read_bytes() == content[:100].ljust(len(content), b"\0")


def test_a_sparse_file_stays_sparse(area):
    with open(area.dir / "f", "wb") as file:
        file.seek(5 << 30)
        file.write(b"end")
    area.flush()
    drained = (area.pfs / "f").stat()
    assert (drained.st_size, drained.st_blocks < 100) == ((5 << 30) + 3, True)


def test_stalled_writers_do_not_stop_the_mount_and_lose_nothing(staging):
    staging.user = "nobody"
    with staging.open(benefactors="m:3M") as area:
        writers = "for n in $(seq 20); do yes $n | head -c 1M > $0/own/$n & done; wait"
        area.shell("mkdir own; nvm-staging flush")
        staging.pfs.chmod(0o555)
        job = staging.start("bash", "-ec", writers, area.dir)
        wait_until(lambda: area.shell("ls own | wc -l").stdout == "20\n", "all writers to start")
        wait_until(lambda: area.status()["backlog_bytes"] > 0, "the tiers to fill")
        assert area.shell("cd own; mkdir more; ls -d m*").stdout == "more\n"
        assert job.running
        staging.pfs.chmod(0o1777)
        job.finish(check=True)
    for n in range(1, 21):
        assert (staging.pfs / f"own/{n}").read_text() == (f"{n}\n" * MIB)[:MIB]
