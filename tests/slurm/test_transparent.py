"""--nvm-staging-transparent: a job sees the area at the directory's own path, and nobody else."""

import json
import os
from pathlib import Path

import pytest

from harness.cluster_files import PROJECT_GID, USERS
from harness.directories import shared_directory

FLAG = "--nvm-staging-transparent"
KIND = "stat -f -c %T"
# What `slow` holds back in the journal is still undrained when the script goes on.
BACKLOG, SLOW_DRAIN = "head -c 3M /dev/zero > slow", "--nvm-staging-drain-rate=2M"


def lines(job):
    return [line for line in job.output.splitlines() if not line.startswith("nvm-staging: ")]


def assert_fails_with(job, *words):
    assert job.wait().exit_code == "75:0", str(job)
    assert [word for word in words if word not in job.output] == [], job.output


def test_only_the_jobs_tasks_see_the_area(cluster):
    pfs, gate = cluster.pfs, cluster.pfs.parent / "go"
    script = f"""
        exec 3> open
        srun sh -c '{KIND} . {pfs} > $(hostname); echo absolute > {pfs}/$(hostname).absolute'
        nvm-staging flush n1 {pfs}/n2.absolute; test -e /proc/$PPID/root{pfs}/n2.absolute
        nvm-staging status --json > status
        {KIND} /proc/$PPID/root{pfs} > supervisor
        grep ' {pfs} ' /proc/self/mounts > options; grep ^Cap[IPEA] /proc/self/status > rights
        echo holding; until [ -e {gate} ]; do sleep 0.1; done; echo unpublished >&3
    """
    job = cluster.sbatch(script, FLAG, "-N3")
    job.wait_for_output("holding")
    for node in cluster.nodes.values():
        for daemon in node.daemons():
            assert f" {pfs} " not in Path(f"/proc/{daemon.pid}/mounts").read_text()
    look = ["sh", "-c", f"{KIND} . {pfs}; test ! -e open"]
    real = cluster.run(*look).stdout
    for user, flags in [("u2", []), ("u1", []), ("u1", ["--nvm-staging"])]:
        assert cluster.run("srun", "-N3", *flags, *look, user=user).stdout == real * 3
    gate.touch()
    job.succeed()

    assert "fuse" not in real + (pfs / "supervisor").read_text()
    for name in cluster.nodes:
        assert (pfs / name).read_text().count("fuse") == 2
        assert (pfs / f"{name}.absolute").read_text() == "absolute\n"
    assert (pfs / "open").read_text() == "unpublished\n"
    assert json.loads((pfs / "status").read_text())["dir"] == str(pfs)
    assert "nosuid,nodev" in (pfs / "options").read_text()
    assert set((pfs / "rights").read_text().split()[1::2]) == {"0" * 16}


@pytest.mark.parametrize("launcher", [f"srun {FLAG} -N3", f"salloc {FLAG} -N3 srun"])
def test_interactive_jobs_use_the_fast_path_through_it(cluster, launcher):
    script = "dd if=/dev/zero of=$(hostname) bs=1M count=8 status=none; grep wchar /proc/$$/io"
    counts = cluster.run(*launcher.split(), "sh", "-c", script).stdout.split()[1::2]
    cluster.assert_idle()
    assert [int(count) < 4 << 20 for count in counts] == [True] * 3
    assert [(cluster.pfs / name).stat().st_size for name in cluster.nodes] == [8 << 20] * 3


def test_the_output_file_stays_the_jobs_own(cluster):
    script = f"""#!/bin/bash -e
        out=slurm-$SLURM_JOB_ID.out
        echo lost; {BACKLOG}
        echo rewritten > $out; echo one; echo two >> $out; srun -n1 echo three
        grep -c . $out; nvm-staging flush; echo four
        mv $out renamed; echo five"""
    (cluster.pfs / "job.sh").write_text(script)
    cluster.run("sbatch", FLAG, SLOW_DRAIN, "job.sh")
    cluster.assert_idle()
    *own, summary = (cluster.pfs / "renamed").read_text().splitlines()
    assert own == ["rewritten", "one", "two", "three", "4", "four", "five"]
    assert "3M written" in summary


def test_steps_start_and_write_in_directories_that_have_not_drained(cluster):
    script = f"""
        {BACKLOG}; mkdir run; cd run
        srun --output=where pwd; srun --output=out.%t echo first; cat out.1
        {BACKLOG}; rm out.0; mv out.1 kept; : > out.2
        srun -o out.%t echo second
        {BACKLOG}; mkdir more
        srun -D "$PWD/more" sh -c 'echo $SLURM_PROCID > rank.$SLURM_PROCID'
    """
    job = cluster.sbatch(script, FLAG, "--nvm-staging-drain-rate=6M", "-N3").succeed()
    run = cluster.pfs / "run"
    assert lines(job) == ["first"]
    assert (run / "where").read_text() == f"{run}\n" * 3
    assert (run / "kept").read_text() == "first\n"
    assert [(run / f"out.{n}").read_text() for n in range(3)] == ["second\n"] * 3
    assert [(run / f"more/rank.{n}").read_text() for n in range(3)] == ["0\n", "1\n", "2\n"]


def test_a_step_does_not_wait_for_files_that_slurm_does_not_need_but_a_new_job_does(cluster):
    script = f"""
        head -c 6M /dev/zero > checkpoint
        srun --output=out.%t true
        test ! -e /proc/$PPID/root{cluster.pfs}/checkpoint
        sbatch --output=next --wrap='wc -c < checkpoint; {KIND} .; env | grep NVM_STAGING'
    """
    cluster.sbatch(script, FLAG, SLOW_DRAIN).succeed()
    cluster.assert_idle()
    size, kind = (cluster.pfs / "next").read_text().split()
    assert (int(size), "fuse" in kind) == (6 << 20, False)


def test_a_directory_that_only_the_users_group_can_reach(cluster):
    """On a server that squashes root, as FUSE does without allow_other."""
    backing = shared_directory(cluster.pfs / "backing/project")
    os.chown(backing, 0, PROJECT_GID)
    backing.chmod(0o770)
    point = cluster.pfs / "squashed"
    point.mkdir()
    os.chown(point, USERS["u1"], USERS["u1"])
    (cluster.pfs / "link").symlink_to("squashed/project")
    node = cluster.nodes["n1"]
    node.run("bindfs", "--no-allow-other", backing.parent, point, user="u1")
    try:
        assert node.run("ls", point, check=False).returncode != 0
        script = f"{KIND} link/ > link/kind; grep -c 'project fuse.nvm-staging' /proc/self/mounts"
        job = cluster.sbatch(script, FLAG, "--nvm-staging-dir=link", "-wn1", "--chdir=.").succeed()
    finally:
        node.run("umount", "-l", point)
    assert lines(job) == ["1"]
    assert "fuse" in (backing / "kind").read_text()


def test_setuid_programs_stay_off_only_over_somebody_elses_sticky_directory(cluster):
    own = cluster.pfs / "own"
    cluster.run("mkdir", own)
    look = ["srun", FLAG, "grep", "NoNewPrivs", "/proc/self/status"]
    assert [cluster.run(*look, cwd=cwd).stdout.split()[1] for cwd in (own, None)] == ["0", "1"]


def test_a_directory_that_holds_the_installation_is_refused_at_submission(cluster):
    top = cluster.installation.prefix
    top.chmod(0o777)
    try:
        result = cluster.run("sbatch", FLAG, f"--nvm-staging-dir={top}", "--wrap=true", check=False)
    finally:
        top.chmod(0o755)
    assert (result.returncode, "holds nvm-staging's installation" in result.stderr) == (1, True)


def test_a_mount_that_would_vanish_on_one_node_fails_the_job_or_makes_it_bypass(cluster):
    point = shared_directory(cluster.pfs / "other disk")
    cluster.nodes["n2"].run("mount", "-t", "tmpfs", "none", point)
    try:
        assert_fails_with(cluster.sbatch("touch ran", FLAG, "-N3"), "n2", f"mount on {point}")
        job = cluster.sbatch(f"srun {KIND} .", FLAG, "--nvm-staging-on-failure=bypass", "-N3")
        job.succeed()
    finally:
        cluster.nodes["n2"].run("umount", point)
    assert not (cluster.pfs / "ran").exists()
    assert ["fuse" in line for line in lines(job)] == [False] * 3


@pytest.mark.parametrize(
    ("on_failure", "before", "runs"),
    [("fail", "", False), ("bypass", "", True), ("bypass", "echo staged > d/file", False)],
)
def test_a_directory_that_becomes_a_link_is_not_followed(cluster, on_failure, before, runs):
    shared_directory(cluster.pfs / "elsewhere")
    cluster.run("mkdir", "d")
    script = f"""
        {before}
        nvm-staging flush; echo holding; until [ -e go ]; do sleep 0.1; done
        srun sh -c '{KIND} elsewhere > ran' || echo failed $?
    """
    flags = ["--nvm-staging-dir=d", f"--nvm-staging-on-failure={on_failure}"]
    job = cluster.sbatch(script, FLAG, *flags)
    job.wait_for_output("holding")
    cluster.run("sh", "-ec", "mv d old; ln -s elsewhere d; touch go")
    assert "transparent cannot cover" in job.wait().output
    assert ("failed 75" in job.output, (cluster.pfs / "ran").exists()) == (not runs, runs)
    assert not runs or "fuse" not in (cluster.pfs / "ran").read_text()


def test_a_task_keeps_no_other_jobs_area_alive_where_mounts_do_not_propagate(cluster):
    node, hold = cluster.nodes["n1"], "echo holding; until [ -e {} ]; do sleep 0.1; done"
    gates = [cluster.pfs.parent / name for name in ("first", "second")]
    node.run("mount", "--make-rprivate", "/")
    try:
        first = cluster.sbatch(hold.format(gates[0]), "--nvm-staging", "-wn1")
        first.wait_for_output("holding")
        count = f"grep -c ' /run/nvm-staging/{first.id}[.]' /proc/self/mounts || true"
        second = cluster.sbatch(f"{count}; {hold.format(gates[1])}; {count}", FLAG, "-wn1")
        second.wait_for_output("holding")
        gates[0].touch()
        first.succeed()
        gates[1].touch()
        assert lines(second.succeed()) == ["2", "holding", "0"]
    finally:
        node.run("mount", "--make-rshared", "/")


def test_with_job_container_tmpfs(make_cluster, installation):
    settings = "PrologFlags=Alloc,Contain\nJobContainerType=job_container/tmpfs"
    cluster = make_cluster(installation, slurm_conf=settings)
    script = f"""
        echo private > /tmp/job.$SLURM_JOB_ID
        srun -N1 -n1 -w $(hostname) cat /tmp/job.$SLURM_JOB_ID
        mkdir run; cd run
        srun sh -c '{KIND} . > $(hostname); dd if=/dev/zero of=$(hostname).data bs=1M count=8 \\
            status=none; test $(sed -n "s/wchar: //p" /proc/$$/io) -lt 4000000'
        nvm-staging flush .
    """
    job = cluster.sbatch(script, FLAG, "-N3").succeed()
    assert lines(job) == ["private"]
    assert not cluster.nodes["n1"].path(f"/tmp/job.{job.id}").exists()
    for name in cluster.nodes:
        assert "fuse" in (cluster.pfs / "run" / name).read_text()
        assert (cluster.pfs / f"run/{name}.data").stat().st_size == 8 << 20
    cluster.assert_clean()


def test_steps_inside_run_see_the_pfs_with_all_that_was_closed(cluster):
    inner = f"{BACKLOG}; srun sh -c 'wc -c < slow; {KIND} .'"
    (cluster.pfs / "inner.sh").write_text(inner)
    script = "nvm-staging run --transparent --memory=6M --drain-rate=3M -- sh inner.sh"
    job = cluster.sbatch(script).succeed()
    size, kind = lines(job)
    assert (int(size), "fuse" in kind) == (3 << 20, False)
    assert "use --nvm-staging-transparent" in job.output
