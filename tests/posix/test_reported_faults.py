"""Faults that users of similar systems have reported. Each test is named after its report."""

import json
import os
import subprocess

from harness.held_drain import drain_held
from harness.nodes import three_nodes
from harness.waiting import wait_until

MIB = 1 << 20


def test_unifyfs_488_a_shorter_second_write_keeps_the_size_and_the_tail(place):
    (place.a / "f").write_bytes(b"a" * 300)
    with (place.a / "f").open("r+b") as file:
        file.write(b"b" * 100)
    for top in (place.a, place.b, place.drained()):
        assert (top / "f").stat().st_size == 300
        assert (top / "f").read_bytes() == b"b" * 100 + b"a" * 200


def test_unifyfs_692_744_a_recreated_file_has_only_new_bytes(installation):
    def half(turn):
        return b"%04d" % turn * (1 + turn * 7 % 13)

    with three_nodes(installation, old_kernel=False) as area:
        (a, b, _), newest = area.mounts, 0
        for turn in range(1000):
            (a / "f").unlink(missing_ok=True)
            with (a / "f").open("xb") as first, (b / "f").open("r+b") as second:
                first.write(half(turn))
                os.pwrite(second.fileno(), half(turn), len(half(turn)))
            assert (b / "f").read_bytes() == half(turn) * 2
            try:
                drained = (area.pfs / "f").read_bytes().replace(b"\0", b"")
            except FileNotFoundError:
                continue
            assert int(drained[:4] or newest) >= newest
            newest = int(drained[:4] or newest)
            assert drained in (b"", half(newest), half(newest) * 2)
        area.ask("flush")
        assert (area.pfs / "f").read_bytes() == half(999) * 2


def test_unifyfs_634_small_writes_take_little_room(staging):
    with staging.open(memory="64M", ssd="64M") as area, (area.dir / "f").open("wb", 0) as file:
        for _ in range(10_000):
            file.write(b"x" * 100)
        os.fsync(file.fileno())
        wait_until(lambda: area.status()["ssd_bytes"] == 1_000_000, "the segments to move on")
        assert area.status()["benefactors"][0]["ssd_used_bytes"] < 1.1 * MIB


def test_unifyfs_580_reading_past_the_end_of_an_empty_file_gives_nothing(place):
    with (place.a / "f").open("wb"), (place.b / "f").open("rb", buffering=0) as file:
        for offset in (0, 1, 5 * MIB):
            file.seek(offset)
            assert file.read(100) == b""


def test_skypilot_9953_the_mount_outlives_a_step(cluster):
    script = """set -e; cd "$NVM_STAGING_DIR"
        srun sh -c 'echo $SLURM_PROCID > rank$SLURM_PROCID'
        srun sh -c 'echo $(cat rank*)'"""
    job = cluster.sbatch(script, "-N2", "--nvm-staging").succeed()
    assert job.output.splitlines().count("0 1") == 2


def test_transformers_27925_a_directory_is_renamed_in_mid_drain(place):
    (place.a / "tmp-checkpoint").mkdir()
    (place.a / "tmp-checkpoint/first").write_text("drained")
    place.drained()
    with drain_held(place):
        for name, view in [("a", place.a), ("b", place.b)]:
            (view / "tmp-checkpoint" / name).write_text(name * MIB)
        (place.a / "tmp-checkpoint").rename(place.a / "checkpoint")
        assert sorted(os.listdir(place.b)) == ["checkpoint", "gate"]
        assert (place.b / "checkpoint/a").read_text() == "a" * MIB
        assert os.listdir(place.pfs / "tmp-checkpoint") == ["first"]
    assert sorted(os.listdir(place.drained())) == ["checkpoint", "gate"]
    found = {path.name: path.read_text() for path in (place.pfs / "checkpoint").iterdir()}
    assert found == {"first": "drained", "a": "a" * MIB, "b": "b" * MIB}


def test_juicefs_6545_two_nodes_take_turns_to_append(place):
    script = 'for n in $(seq 100); do echo a$n >> "$0/$2"; echo b$n >> "$1/$2"; done'
    subprocess.run(["sh", "-ec", script, place.a, place.b, "direct"], check=True)
    with (place.c / "staged").open("w"):
        subprocess.run(["sh", "-ec", script, place.a, place.b, "staged"], check=True)
    expected = [f"{node}{n}" for n in range(1, 101) for node in "ab"]
    for top in (place.a, place.drained()):
        for name in ("direct", "staged"):
            assert (top / name).read_text().split() == expected


def test_nersc_datawarp_a_full_area_only_slows_the_job(staging):
    """tests/policy/test_units.py has the other half: 3.5TB is exactly that."""
    script = """nvm-staging status --json; head -c 24M /dev/urandom > copy
        dd if=copy of="$NVM_STAGING_DIR/f" bs=1M status=none"""
    settings = {"memory": "6M", "ssd": "10M", "drain_rate": "20M", "summary": "summary.json"}
    status = json.loads(staging.run(script, **settings).stdout)["benefactors"][0]
    assert status["memory_bytes"] + status["ssd_bytes"] == 16 * MIB
    assert json.loads((staging.pfs / "summary.json").read_text())["stall_seconds"] > 0
    assert (staging.pfs / "f").read_bytes() == (staging.pfs / "copy").read_bytes()
