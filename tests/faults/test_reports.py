"""Faults that users of similar systems have reported."""

import signal

from faults.application import POOL
from faults.daemons import kill
from faults.devices import small_disk
from harness.waiting import wait_until


def test_scr_531_the_application_is_killed_after_close(staging):
    (staging.root / "data").write_bytes(POOL)
    script = f'cat {staging.root}/data > "$NVM_STAGING_DIR/ckpt"; kill -9 $$'
    result = staging.run(script, check=False, drain_rate="8M")
    assert result.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert (staging.pfs / "ckpt").read_bytes() == POOL
    assert staging.leftovers() == []


def test_scr_210_the_job_is_cancelled_in_mid_drain(cluster):
    (cluster.pfs / "data").write_bytes(POOL)
    script = 'printf previous > ckpt; cat data > "$NVM_STAGING_DIR/ckpt"'
    job = cluster.sbatch(script, "--nvm-staging-drain-rate=2M")
    wait_until(lambda: any(cluster.pfs.glob(".nvm-staging-*/shadow-*")), "the drain to start")
    cluster.run("scancel", job.id)

    def has_arrived():
        content = (cluster.pfs / "ckpt").read_bytes()
        assert content in (b"previous", POOL)
        return content == POOL

    wait_until(has_arrived, "the new checkpoint")
    job.wait()


def test_data_acc_112_stage_in_of_a_missing_path(cluster):
    """The fixture checks that the space is freed."""
    flags = ["--nvm-staging-stage-in=no/such/input", "-N2"]
    assert "'no/such/input' matches no file" in cluster.sbatch("true", *flags).succeed().output
    job = cluster.sbatch("echo running; sleep 600", *flags)
    job.wait_for_output("running")
    cluster.run("scancel", job.id)
    assert job.wait().state == "CANCELLED"


def test_cast_920_a_later_job_fills_the_ssd_of_one_that_died_in_mid_drain(staging):
    with small_disk("48M") as ssd:
        first = staging.open(ssd_dir=ssd, benefactors="s:16M", drain_rate="1M")
        (first.dir / "first").write_bytes(POOL * 3)
        wait_until(lambda: first.status()["pfs_bytes"], "the drain to start")
        kill(first.daemons("keeper") + first.daemons())
        assert first.close(check=False).returncode == 74
        assert not (staging.pfs / "first").exists()

        with staging.open(ssd_dir=ssd, benefactors="s:24M") as second:
            (second.dir / "second").write_bytes(b"2" * (60 << 20))
        staging.cli("recover", "--ssd-dir", ssd, check=True)
    assert (staging.pfs / "first").read_bytes() == POOL * 3
    assert (staging.pfs / "second").read_bytes() == b"2" * (60 << 20)
