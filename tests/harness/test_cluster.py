"""The test cluster itself, without the plugin: the other tests' checks rest on it."""

import os

import pytest

from harness import cgroups
from harness.keepers import alive
from harness.slow_pfs import slow_pfs
from harness.waiting import wait_until


@pytest.mark.parametrize("version", sorted({cgroups.default_version(), 2}))
def test_a_job_runs_unprivileged_on_three_nodes_with_their_own_disks(make_cluster, version):
    cluster = make_cluster(None, cgroup_version=version)
    job = cluster.sbatch(
        f"""
        srun sh -c 'id -Gn; touch {cluster.ssd_dir}/$(hostname)'
        """,
        "--nodes=3",
    ).succeed()

    assert job.output == "u1 project\n" * 3
    for name, node in cluster.nodes.items():
        assert os.listdir(node.ssd) == [name]
        (node.ssd / name).unlink()
    cluster.assert_clean()


def test_leftovers_are_noticed_and_end_with_the_cluster(make_cluster):
    cluster = make_cluster(None, nodes=1)
    node = cluster.nodes["n1"]
    node.run("sh", "-ec", "mkdir -p /run/nvm-staging/7; mount -t tmpfs none /run/nvm-staging/7")
    node.run("setsid", "--fork", "sleep", "600")
    wait_until(lambda: "process sleep 600" in node.leftovers(), "sleep to start")
    processes = node.processes()

    assert cluster.leftovers() == [
        "n1: file /run/nvm-staging/7",
        "n1: mount /run/nvm-staging/7",
        "n1: process sleep 600",
    ]
    cluster.shut_down()
    assert not any(map(alive, processes))


def test_two_clusters_keep_their_jobs_and_networks_apart(make_cluster):
    first, second = make_cluster(None, nodes=2), make_cluster(None, nodes=2)
    job = first.sbatch("echo started; sleep 600")
    job.wait_for_output("started")
    target = first.nodes["n2"]
    send = f"head -c 1000000 /dev/zero | dd bs=1000 >/dev/udp/{target.address('eth1')}/9 || :"
    before = target.received_bytes("eth1")
    first.nodes["n1"].run("bash", "-c", send)

    assert target.received_bytes("eth1") > before
    assert (first.queue(), second.queue()) == ({job.id}, set())


def test_the_slow_pfs_counts_bytes_that_are_written_twice():
    with slow_pfs(50_000_000) as pfs:
        for _ in range(2):
            (pfs.path / "file").write_bytes(os.urandom(1_000_000))

        assert (pfs.backing / "file").stat().st_size == 1_000_000
        assert 2_000_000 <= pfs.written_bytes() < 2_020_000
