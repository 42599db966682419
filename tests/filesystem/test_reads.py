"""Stage-in and read-ahead spare the PFS and the reader, and never give old bytes."""

import json
import os
import random

import pytest

from harness.slow_pfs import slow_pfs
from harness.waiting import wait_until

MIB = 1 << 20
DATA = random.Random(1).randbytes(20 * MIB + 5)


def await_loaded(area, size):
    wait_until(lambda: area.status()["loaded_bytes"] == size, "stage-in to end")


@pytest.mark.parametrize("benefactors", ["m:32M", "m:8M,s:12M,ms:3M+12M"])
def test_readers_wait_for_stage_in_and_the_pfs_is_read_once(staging, benefactors):
    with slow_pfs(100 * MIB, read_rate=15 * MIB) as pfs:
        (pfs.backing / "input").write_bytes(DATA)
        (staging.root / "copy").write_bytes(DATA)
        with staging.open(dir=pfs.path, benefactors=benefactors, stage_in="input") as area:
            area.shell(f"""for skip in 0 0 7M 15M; do
                cmp -i $skip input {staging.root}/copy & readers+=($!); done
                for each in ${{readers[@]}}; do wait $each; done""")
            assert "20M staged in" in area.close().stderr
        assert len(DATA) <= pfs.read_bytes() < len(DATA) + MIB / 2


def test_patterns_choose_files_and_the_summary_names_those_that_match_nothing(staging):
    names = ["a.h5", "deep/er/b.h5", "tree/sub/.c", "step.7/d", "r1", "rx", "deep/no", ".no.h5"]
    for power, name in enumerate(names):
        (staging.pfs / name).parent.mkdir(parents=True, exist_ok=True)
        (staging.pfs / name).write_bytes(DATA[power : power + (1 << power)])
    (staging.pfs / "latest").symlink_to("step.7")
    (staging.pfs / "tree/loop").symlink_to(".")
    (staging.pfs / "tree/outside").symlink_to(staging.site_file)
    os.mkfifo(staging.pfs / "tree/pipe")
    summary = staging.root / "summary.json"
    with staging.open(stage_in="**/*.h5,tree,latest,r[0-9],a.h?,missing*", summary=summary) as area:
        await_loaded(area, 0b11111)
        for name in names:
            assert (area.dir / name).read_bytes() == (staging.pfs / name).read_bytes()
    figures = json.loads(summary.read_text())
    assert figures["loaded_bytes"] == 0b11111
    assert figures["warnings"] == [f"stage-in: 'missing*' matches no file in {staging.pfs}"]


def test_a_file_that_has_changed_is_not_served_from_the_cache(staging):
    names = ["rewritten", "replaced", "patched", "appended"]
    for name in names:
        (staging.pfs / name).write_text("old")
    with staging.open(stage_in="*") as area:
        await_loaded(area, 12)
        assert [(area.dir / name).read_text() for name in names] == ["old"] * 4
        before = (staging.pfs / "rewritten").stat()
        (staging.pfs / "rewritten").write_text("new")
        os.utime(staging.pfs / "rewritten", ns=(before.st_atime_ns, before.st_mtime_ns))
        (staging.pfs / "other").write_text("new")
        (staging.pfs / "other").rename(staging.pfs / "replaced")
        area.shell("printf a | dd of=patched conv=notrunc; printf er >> appended")
        for _ in range(2):
            found = [(area.dir / name).read_text() for name in names]
            assert found == ["new", "new", "ald", "older"]
            area.flush()


def test_the_cache_takes_what_fits_and_yields_to_writes(staging):
    (staging.pfs / "input").write_bytes(DATA)
    with staging.open(benefactors="ms:6M+8M", stage_in="input") as area:
        assert (area.dir / "input").read_bytes() == DATA
        assert area.status()["loaded_bytes"] == 7 * MIB
        (area.dir / "output").write_bytes(DATA[::-1])
        assert (area.dir / "input").read_bytes() == DATA
        assert "stage-in matches more than the area has room for" in area.close().stderr
    assert (staging.pfs / "output").read_bytes() == DATA[::-1]
    assert staging.leftovers() == []


def test_only_a_sequential_reader_is_read_ahead_of(staging):
    with slow_pfs(100 * MIB) as pfs:
        (pfs.backing / "input").write_bytes(DATA)
        with staging.open(dir=pfs.path) as area, (area.dir / "input").open("rb", 0) as file:
            for at in range(19 * MIB, 11 * MIB, -MIB):
                assert os.pread(file.fileno(), 4096, at) == DATA[at : at + 4096]
            assert pfs.read_bytes() < MIB / 2
            assert b"".join(file.read(MIB) for _ in range(8)) == DATA[: 8 * MIB]
            # It asks for 4 MiB more, but a busy kernel may drop some of that advice.
            wait_until(lambda: pfs.read_bytes() >= 8.75 * MIB, "the mount to read ahead")


def test_read_ahead_keeps_no_pfs_file_open(staging):
    """On NFS, its directory could then not be removed."""
    (staging.pfs / "input").write_bytes(DATA)
    with staging.open(benefactors="s:12M", stage_in="input") as area:
        await_loaded(area, 11 * MIB)
        with (area.dir / "input").open("rb", 0) as file:
            assert os.pread(file.fileno(), 5, 20 * MIB) == DATA[-5:]
            assert b"".join(file.read(MIB) for _ in range(8)) == DATA[: 8 * MIB]

        def is_closed():
            held = [file.path for daemon in area.daemons() for file in daemon.open_files()]
            return str(staging.pfs / "input") not in held

        wait_until(is_closed, "the mount to close the file")


@pytest.mark.parametrize("place", ["pfs", "ssd"])
def test_a_write_just_ahead_of_a_reader_is_seen(staging, place):
    model, rng = bytearray(DATA), random.Random(2)
    with staging.open(benefactors="s:128M") as area:
        path = (area.pfs if place == "pfs" else area.dir) / "f"
        path.write_bytes(DATA)
        with (area.dir / "f").open("rb", 0) as reader, path.open("r+b", 0) as writer:
            while (at := reader.tell()) < 19 * MIB:
                ahead, patch = at + rng.randrange(MIB - 100), rng.randbytes(100)
                os.pwrite(writer.fileno(), patch, ahead)
                model[ahead : ahead + 100] = patch
                assert reader.read(300_000) == model[at : at + 300_000]


def test_loaded_and_scratch_bytes_in_this_nodes_dram_take_the_fast_path(staging):
    (staging.pfs / "input").write_bytes(DATA)
    with staging.open(benefactors="m:96M", stage_in="input", intercept="on") as area:
        await_loaded(area, len(DATA))
        result = area.shell("""dd if=input of="$NVM_STAGING_SCRATCH/copy" bs=1M
            sed -n 's/^[rw]char: //p' /proc/$$/io""")
        assert max(map(int, result.stdout.split())) < len(DATA) / 2
        assert (area.dir / ".nvm-staging-scratch/copy").read_bytes() == DATA
