"""Programs do the same on the mount, with the fast path, as in a plain directory."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.installation import C_FLAGS

HERE = Path(__file__).parent
SEEDS = range(int(os.environ.get("NVM_TEST_SEEDS", 2)))
ROOMY, TIGHT = {"memory": "192M", "ssd": "512M"}, {"memory": "3M", "ssd": "4M"}
CASES = """duplicates reuse forks closed_descriptors threads processes cancellation signals appends
    mappings unseen_mappings copies static_programs bad_arguments size_limit no_descriptors_left
    more_than_the_tiers times reuse_by_readers odd_streams vforks""".split()  # noqa: SIM905


@pytest.fixture(scope="module", autouse=True)
def programs(installation):
    installation.compile(HERE / "cases.c")
    installation.compile(HERE / "shuffle.c")
    installation.compile(HERE / "asynchronous.c")
    static = installation.bin / "static-cases"
    subprocess.run(["cc", *C_FLAGS, "-static", HERE / "cases.c", "-o", static], check=True)


def compare(staging, commands, **settings):
    """Each runs in a directory of its own. Returns the plain and the staged standard error."""
    plain = staging.root / "plain"
    plain.mkdir()
    steps = (f"mkdir {n}; (cd {n}; echo {each}; {each})" for n, each in enumerate(commands))
    script = "set -e; " + "; ".join(steps)
    expected = staging.start("sh", "-c", f"cd {plain}; {script}").finish(check=True)
    found = staging.run(f'cd "$NVM_STAGING_DIR"; {script}', intercept="on", **settings)
    assert found.stdout.splitlines() == expected.stdout.splitlines()
    staging.start("diff", "-r", plain, staging.pfs).finish(check=True)
    return expected.stderr, found.stderr


@pytest.mark.parametrize("tiers", [ROOMY, TIGHT], ids=["roomy", "tight"])
def test_each_case(staging, tiers):
    compare(staging, [f"cases {name}" for name in CASES], **tiers)


def test_asynchronous_reads_find_what_was_just_written(staging):
    ways = ["libaio", "direct", "ring"]
    compare(staging, [f"asynchronous {way}" for way in ways], **ROOMY)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["calls", "streams"])
def test_a_random_mix(staging, kind, seed):
    plain, staged = compare(staging, [f"shuffle {kind} {seed}"], **ROOMY)
    (written, read), (fuse_written, fuse_read) = plain.split(), staged.split()[:2]
    assert int(fuse_written) < int(written)
    # Larger buffers make streams read more than they would.
    assert kind == "streams" or int(fuse_read) < int(read)


@pytest.mark.parametrize("kind", ["calls", "streams"])
def test_a_random_mix_in_full_tiers(staging, kind):
    compare(staging, [f"shuffle {kind} 99"], **TIGHT)
