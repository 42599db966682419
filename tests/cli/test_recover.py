import os
import signal

import pytest

from harness.waiting import wait_until

DATA = os.urandom(4 << 20)


def assert_recovers(staging):
    assert not (staging.pfs / "f").exists()
    assert "is recovered" in staging.cli("recover", "--ssd-dir", staging.ssd, check=True).stderr
    assert (staging.pfs / "f").read_bytes() == DATA
    assert staging.leftovers() == list(staging.ssd.iterdir()) == []


def write(staging, **settings):
    """Write DATA as an ordinary user, in an area that takes seconds to drain it."""
    (staging.root / "data").write_bytes(DATA)
    staging.user = "nobody"
    area = staging.open(drain_rate="1M", **settings)
    area.shell(f"cp {staging.root}/data f")
    return area


@pytest.mark.parametrize("ssd", ["64M", "0"])
def test_a_failed_drain_gives_74_and_keeps_the_data(staging, ssd):
    area = write(staging, ssd=ssd)
    staging.pfs.chmod(0o555)
    result = area.close(check=False)
    assert result.returncode == 74
    assert "nvm-staging recover" in result.stderr
    staging.pfs.chmod(0o1777)
    assert_recovers(staging)


def test_two_interruptions_give_up_the_drain(staging):
    area = write(staging)
    area.command.send("0\n")

    def interrupted():
        area.command.process.send_signal(signal.SIGINT)
        return not area.command.running

    wait_until(interrupted, "run to give up")
    assert area.close(check=False).returncode == 74
    assert_recovers(staging)


def test_the_keepers_death_loses_nothing(staging):
    area = write(staging)
    (keeper,) = area.daemons("keeper")
    keeper.kill()
    result = area.close(check=False)
    assert result.returncode == 74
    assert "the keeper died" in result.stderr
    assert_recovers(staging)


def test_a_running_area_is_left_alone(staging):
    with staging.open() as area:
        result = staging.cli("recover", area.status()["area"], "--ssd-dir", staging.ssd)
        assert result.returncode == 75
        assert "still running" in result.stderr
        area.shell("echo data > f")
    assert (staging.pfs / "f").read_text() == "data\n"
