"""Jobs that share a node: the user's rights and no more, and the node's limits."""

from pathlib import Path

from harness.cluster_files import PROJECT_GID, USERS

HOLD = """
    head -c 1M /dev/zero > "$NVM_STAGING_DIR/$USER"
    echo "holding $NVM_STAGING_DIR"
    until [ -e end ]; do sleep 0.1; done
"""


def hold(cluster, *flags, user="u1"):
    job = cluster.sbatch(HOLD, "--nvm-staging", "--nodelist=n1", *flags, user=user)
    job.wait_for_output("holding")
    return job


def test_two_users_on_one_node(cluster):
    node = cluster.nodes["n1"]
    jobs = {user: hold(cluster, user=user) for user in USERS}
    mount = Path(jobs["u1"].output.split()[1])
    (ssd,) = node.ssd.glob(f"nvm-staging-{jobs['u1'].id}.*")
    for path in (mount, mount.parent, cluster.ssd_dir / ssd.name):
        assert node.run("ls", path, user="u1").stdout
        assert "Permission denied" in node.run("ls", path, user="u2", check=False).stderr
    assert {tuple(daemon.uids()) for daemon in node.daemons()} == {(u,) * 3 for u in USERS.values()}
    (cluster.pfs / "end").touch()
    for user, job in jobs.items():
        job.succeed()
        found = (cluster.pfs / user).stat()
        assert (found.st_uid, found.st_size) == (USERS[user], 1 << 20)


def test_the_daemons_have_the_users_groups(cluster):
    project = cluster.pfs / "project"
    project.mkdir()
    cluster.controller.run("chgrp", "project", project)
    project.chmod(0o2770)
    cluster.sbatch('echo data > "$NVM_STAGING_DIR/f"', "--nvm-staging-dir=project").succeed()
    assert (project / "f").stat().st_gid == PROJECT_GID


def test_the_keeper_has_a_cgroup_of_its_own(cluster):
    job = hold(cluster)
    for daemon in cluster.nodes["n1"].daemons():
        assert f"/nvm-staging-{job.id}.0\n" in Path(f"/proc/{daemon.pid}/cgroup").read_text()
        assert Path(f"/proc/{daemon.pid}/oom_score_adj").read_text() == "0\n"
    assert cluster.nodes["n1"].daemons("keeper")
    (cluster.pfs / "end").touch()
    job.succeed()


def test_the_limit_of_a_node_counts_all_its_jobs(cluster):
    cluster.configure(limits={"per_node": {"memory": "64M"}})
    first = hold(cluster)
    flags = ["--nvm-staging", "--nodelist=n1"]
    second = cluster.sbatch("true", *flags, user="u2").wait()
    assert second.exit_code == "75:0"
    assert "memory=48M is more than the 16M that this node has left" in second.output
    cluster.sbatch("true", *flags, "--nvm-staging-memory=16M", user="u2").succeed()
    (cluster.pfs / "end").touch()
    first.succeed()
    cluster.sbatch("true", *flags, user="u2").succeed()
