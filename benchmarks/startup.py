"""The time that staging adds to an empty job on three nodes."""

from statistics import median

from benchmarks.bench import Bench
from benchmarks.table import Row, Target
from harness.cluster import Cluster, slurm_cluster
from harness.jobs import Job

# One shell polls from inside the cluster, which costs the nodes less than entering it each time.
TIMED_JOB = """
    job=$(sbatch --parsable --nodes=3 --output=/dev/null --wrap=true "$@")
    while start=$EPOCHREALTIME; [ "$(squeue -h -o %t)" = PD ]; do sleep 0.02; done
    while [ -n "$(squeue -h -o %t)" ]; do sleep 0.02; done
    echo "$job $start $EPOCHREALTIME"
"""


def job_seconds(cluster: Cluster, *flags: str) -> float:
    """From the allocation to the end of the last epilog."""
    timer = cluster.controller.start(
        "bash", "-ec", TIMED_JOB, "-", *flags, user="u1", cwd=cluster.pfs
    )
    job, start, end = timer.finish(check=True).stdout.split()
    Job(cluster, int(job), cluster.pfs).succeed()
    cluster.assert_clean()
    return float(end) - float(start)


def startup(bench: Bench) -> list[Row]:
    plain, staged = [], []
    with slurm_cluster(bench.installation) as cluster:
        cluster.configure(defaults=None)
        for _ in bench.repetitions(5):
            plain.append(job_seconds(cluster))
            staged.append(job_seconds(cluster, "--nvm-staging"))
    return [
        Row(
            "time added to an empty three-node job",
            f"{median(plain):.2f} s",
            f"{median(staged):.2f} s",
            [longer - shorter for longer, shorter in zip(staged, plain, strict=True)],
            Target(2, "{:.2f} s", is_upper=True),
        )
    ]
