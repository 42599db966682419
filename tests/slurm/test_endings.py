"""However a job ends, its data arrives. The fixture checks that the nodes are idle and clean."""

import json

import pytest

from harness.waiting import wait_until

# At this rate the files are still on their way when the job is ended.
SLOW = ["--nvm-staging-drain-rate=1M", "-N3"]
WRITE = """
    srun sh -c 'head -c 3M /dev/urandom | tee "$NVM_STAGING_DIR/$(hostname)" > $(hostname).direct'
    echo written
"""


def assert_arrived(cluster, names=("n1", "n2", "n3")):
    for name in names:
        direct = (cluster.pfs / f"{name}.direct").read_bytes()
        assert len(direct) == 3 << 20
        assert (cluster.pfs / name).read_bytes() == direct


def started(cluster, script, *flags):
    job = cluster.sbatch(script, *flags)
    job.wait_for_output("written")
    return job


@pytest.mark.parametrize("then", ["srun sleep 600", "true"], ids=["running", "draining"])
def test_scancel(cluster, then):
    job = started(cluster, WRITE + then, *SLOW)
    cluster.run("scancel", job.id)
    assert job.wait().state == "CANCELLED"
    assert_arrived(cluster)


def test_scancel_while_the_area_starts(cluster):
    job = cluster.sbatch("sleep 600", "--nvm-staging", "-N3")
    wait_until(lambda: job.state == "RUNNING", "the job to start")
    cluster.run("scancel", job.id)
    assert job.wait(60).state == "CANCELLED"


def test_scancel_of_run(cluster):
    (cluster.pfs / "inner.sh").write_text(WRITE + "exec sleep 600")
    job = started(cluster, "exec nvm-staging run --memory=9M --drain-rate=6M -- sh inner.sh", "-N3")
    cluster.run("scancel", job.id)
    assert job.wait().state == "CANCELLED"
    assert_arrived(cluster)


def test_the_time_limit(cluster):
    job = started(cluster, WRITE + "srun sleep 600", "--time=1", *SLOW)
    # The least limit is a minute; a job can be given less only once it runs.
    cluster.controller.run("scontrol", "update", f"job={job.id}", "EndTime=now+2")
    assert job.wait().state == "TIMEOUT"
    assert_arrived(cluster)


def test_requeue(cluster):
    script = f"""
        if [ -n "$SLURM_RESTART_COUNT" ]; then
            cat "$NVM_STAGING_DIR"/n[123] > "$NVM_STAGING_DIR/joined"
            exit
        fi
        {WRITE}
        sleep 600
    """
    job = started(cluster, script, "--requeue", "--nvm-staging-drain-rate=4M", "-N3")
    cluster.run("scontrol", "requeue", job.id)
    wait_until(lambda: job.state == "PENDING" and cluster.idle(), "the first run to end")
    assert_arrived(cluster)
    # Not the usual two minutes; but slurmd skips the prolog of a job that is back within 2 s.
    cluster.controller.run("scontrol", "update", f"job={job.id}", "StartTime=now+4")
    job.succeed(200)
    parts = [(cluster.pfs / name).read_bytes() for name in cluster.nodes]
    assert (cluster.pfs / "joined").read_bytes() == b"".join(parts)


def test_an_array(cluster):
    script = """
        srun sh -c 'echo "$NVM_STAGING_DIR" > "$NVM_STAGING_DIR/$SLURM_ARRAY_TASK_ID.$SLURM_PROCID"'
    """
    cluster.sbatch(script, "--nvm-staging", "--array=1-4", "-N2").succeed()
    files = {file.name: file.read_text() for file in cluster.pfs.iterdir()}
    assert sorted(files) == [f"{task}.{rank}" for task in range(1, 5) for rank in range(2)]
    assert len(set(files.values())) == 4


@pytest.mark.parametrize(("ending", "code"), [("exit 3", "3:0"), ("kill -KILL $$", "0:9")])
def test_the_scripts_exit_code_is_the_jobs(cluster, ending, code):
    job = cluster.sbatch(WRITE + ending, "--nvm-staging", "-N3").wait()
    assert (job.state, job.exit_code) == ("FAILED", code)
    assert_arrived(cluster)


def test_a_warning_signal_reaches_the_script(cluster):
    script = """
        trap 'echo saved >> "$NVM_STAGING_DIR/last"; exit' USR1
        echo written
        while sleep 0.1; do :; done
    """
    job = started(cluster, script, "--nvm-staging")
    cluster.run("scancel", "--batch", "--signal=USR1", job.id)
    job.succeed()
    assert (cluster.pfs / "last").read_text() == "saved\n"


def recover(cluster, job):
    words = ["nvm-staging", "recover", job.id, "--config", cluster.site_file]
    assert "is recovered" in cluster.run(*words).stderr
    assert_arrived(cluster, ["n1"])
    # The node's next staged job releases what root holds for the area.
    cluster.sbatch("true", "--nvm-staging", "--nodelist=n1").succeed()


def test_a_failed_drain_fails_the_job_and_keeps_the_data(cluster):
    job = started(cluster, WRITE, "--nvm-staging-drain-rate=1M", "--nodelist=n1")
    cluster.pfs.chmod(0o555)
    assert (job.wait().state, job.exit_code) == ("FAILED", "74:0")
    assert f"nvm-staging recover {job.id}" in job.output
    cluster.pfs.chmod(0o1777)
    recover(cluster, job)


@pytest.mark.parametrize("ssd", ["64M", "0"])
def test_the_epilog_is_bounded_and_keeps_the_rest(cluster, ssd):
    cluster.configure(epilog_timeout=1, lift_drain_rate=False)
    flags = [f"--nvm-staging-ssd={ssd}", "--nvm-staging-summary=s.json", "--nodelist=n1"]
    job = started(cluster, WRITE + "sleep 600", "--nvm-staging-drain-rate=300K", *flags)
    cluster.run("scancel", "--signal=KILL", "--full", job.id)
    job.wait()
    assert not (cluster.pfs / "n1").exists()
    assert json.loads((cluster.pfs / "s.json").read_text())["undrained_bytes"] > 0
    assert "undrained data is kept on n1" in cluster.report()["slurmd.n1.log"]
    recover(cluster, job)
