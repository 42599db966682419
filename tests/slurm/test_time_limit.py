"""As a job's end nears, its drain hurries and its writers wait."""

from pathlib import Path

import pytest

from harness.cluster import slurm_cluster
from harness.nodes import ask_keeper
from harness.slow_pfs import slow_pfs
from harness.waiting import wait_until

MIB = 1 << 20
# A job that is over its limit goes on here, so no test races with Slurm's clock.
SLURM_CONF = """
OverTimeLimit=UNLIMITED
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=graceful Nodes=ALL GraceTime=600
PartitionName=urgent Nodes=ALL PriorityTier=9
"""


@pytest.fixture
def cluster(installation, make_cluster):
    cluster = make_cluster(installation, slurm_conf=SLURM_CONF)
    yield cluster
    cluster.run("scancel", "--user=u1")
    cluster.assert_clean()


def test_the_cap_is_lifted_when_the_end_comes_closer(cluster):
    """Each job has a file that takes its cap 34 minutes, and at first it has five hours."""
    (cluster.pfs / "job.sh").write_text(
        'head -c 2M /dev/zero > "$NVM_STAGING_DIR/$SLURM_JOB_NAME"\n'
        'echo "$SLURM_JOB_ID" > "$SLURM_JOB_NAME.id"\n'
        "exec sleep 600\n"
    )
    cluster.change_defaults(memory="6M", ssd=0, drain_rate="1K")

    def flags(name, node="n1", staged=True):
        common = [f"--job-name={name}", f"--nodelist={node}", "--time=300"]
        return [*common, "--nvm-staging"] if staged else common

    script = "exec sh job.sh"
    run = f"exec nvm-staging run --config {cluster.site_file} -- sh job.sh"
    cluster.sbatch(script, *flags("unchanged"))
    cluster.sbatch(script, *flags("sbatch"))
    cluster.start("srun", *flags("srun"), "sh", "job.sh")
    cluster.start("salloc", *flags("salloc"), "srun", "sh", "job.sh")
    cluster.sbatch(run, *flags("run", staged=False))
    graceful = cluster.sbatch(script, *flags("graceful", "n2"), "--partition=graceful")
    sudden = cluster.sbatch(script, *flags("sudden", "n3"))
    shortened = ["sbatch", "srun", "salloc", "run"]
    names = [*shortened, "graceful", "sudden", "unchanged"]

    def job_id(name):
        file = cluster.pfs / f"{name}.id"
        return file.exists() and file.read_text().strip()

    def arrived():
        return {name for name in names if (cluster.pfs / name).exists()}

    wait_until(lambda: all(map(job_id, names)), "all jobs to write", 120)
    assert arrived() == set()
    for name in shortened:
        cluster.controller.run("scontrol", "update", f"job={job_id(name)}", "TimeLimit=10")
    for node in ("n2", "n3"):
        cluster.sbatch("true", "--partition=urgent", "--exclusive", f"--nodelist={node}")

    wait_until(lambda: len(arrived()) >= len(names) - 1, "the files", 120)
    assert arrived() == set(names) - {"unchanged"}
    assert (graceful.state, sudden.wait().state) == ("RUNNING", "PREEMPTED")
    assert {int(job_id(name)) for name in shortened} <= cluster.queue()
    cluster.run("scancel", job_id("unchanged"))
    wait_until(lambda: arrived() == set(names), "the epilog to lift the cap")
    assert {(cluster.pfs / name).stat().st_size for name in names} == {2 * MIB}


def test_a_writer_waits_until_its_open_file_can_drain_in_time(installation):
    script = """
        await() { until [ -e "$1" ]; do sleep 0.05; done; }
        exec 3> "$NVM_STAGING_DIR/open"
        echo started; await first
        head -c 18M /dev/zero >&3; await second
        head -c 4M /dev/zero >&3
        echo written; await end
    """
    with (
        slow_pfs(2 * MIB) as pfs,
        slurm_cluster(installation, nodes=1, slurm_conf=SLURM_CONF) as cluster,
    ):
        cluster.configure(epilog_timeout=1)
        job = cluster.sbatch(script, f"--nvm-staging-dir={pfs.path}", "--time=1")
        job.wait_for_output("started")
        cluster.controller.run("scontrol", "update", f"job={job.id}", "EndTime=now+2")
        run_dir = cluster.nodes["n1"].path(Path(f"/run/nvm-staging/{job.id}.0/run"))

        def status():
            return ask_keeper(run_dir, "status")["status"]

        (cluster.pfs / "first").touch()
        wait_until(lambda: status()["pfs_bytes"] >= 8 * MIB, "the open file to drain")
        (cluster.pfs / "second").touch()
        job.wait_for_output("written")
        # Unhindered, 14 MiB would wait now.
        assert status()["backlog_bytes"] <= 6 * MIB
        (cluster.pfs / "end").touch()
        job.succeed()
        assert (pfs.backing / "open").read_bytes() == bytes(22 * MIB)
        cluster.assert_clean()
