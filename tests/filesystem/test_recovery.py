"""After all daemons die at once, `recover` finishes the journal and spares newer files."""

import time

import pytest

from harness.waiting import wait_until


def crash(area):
    """The daemons die with their keeper."""
    (keeper,) = area.daemons("keeper")
    keeper.kill()
    wait_until(lambda: not area.daemons(), "the daemons to die")
    assert area.close(check=False).returncode == 74


def contents(top):
    files = (path for path in top.rglob("*") if path.is_file())
    return {str(path.relative_to(top)): path.read_text() for path in files}


@pytest.mark.parametrize("delay", [0, 0.05, 0.3])
def test_a_crash_in_the_middle_of_the_journal_loses_nothing(staging, tmp_path, delay):
    script = """for n in $(seq 40); do
        mkdir tmp; seq $n 20000 > tmp/a; ln tmp/a tmp/b; echo more >> tmp/b; touch tmp/a
        mv tmp step$n; test ! -e c || mv c old; echo $n > c; rm -rf step$((n - 2))
    done; sync c"""
    staging.start("bash", "-ec", f"cd {tmp_path}; {script}").finish(check=True)
    area = staging.open(drain_rate="2M")
    area.shell(script)
    time.sleep(delay)
    crash(area)
    staging.cli("recover", "--ssd-dir", staging.ssd, check=True)
    assert contents(staging.pfs) == contents(tmp_path)


def test_files_that_a_later_job_wrote_are_left_alone(staging):
    names = ["rewritten", "removed", "replaced"]
    for name in [*names, "untouched"]:
        (staging.pfs / name).write_text("first")
    area = staging.open(drain_rate="10K")
    area.shell("""head -c 1M /dev/zero | tr '\\0' x > slow
        for name in rewritten untouched new tmp; do printf second > $name; done
        rm removed; mv tmp replaced""")
    crash(area)
    for name in [*names, "new"]:
        (staging.pfs / name).write_text("the third")

    result = staging.cli("recover", "--ssd-dir", staging.ssd, check=True)
    expected = dict.fromkeys([*names, "new"], "the third")
    expected |= {f"{name}.recovered": "second" for name in ["rewritten", "replaced", "new"]}
    assert contents(staging.pfs) == expected | {"untouched": "second", "slow": "x" * (1 << 20)}
    assert "rewritten.recovered" in result.stderr
