"""Getting kept data back from a login node."""

import json
import os
import random
import shutil

from harness.cluster_files import USERS
from harness.directories import shared_directory
from harness.held_drain import gate_shut
from harness.waiting import wait_until

NODES = ["n1", "n2", "n3"]
CONTENT = {name: random.Random(name).randbytes(3 << 20) for name in NODES}
# The first node's checkpoint, the others' in turn, and then the marker.
CHECKPOINT = """
    printf S 1<> "$NVM_STAGING_DIR/gate"
    until [ -e {signals}/go ]; do sleep 0.05; done
    for node in n1 n2 n3; do
        srun -N1 -n1 -w $node sh -c 'cat {signals}/$0 > "$NVM_STAGING_DIR/$0"' $node
    done
    echo new > "$NVM_STAGING_DIR/LATEST"
    echo written; sleep 600
"""
PREVIOUS = dict.fromkeys([*NODES, "LATEST"], b"previous")
NEW = CONTENT | {"LATEST": b"new\n"}


def files(top):
    paths = (path for path in top.iterdir() if path.is_file() and path.name != "gate")
    return {path.name: path.read_bytes() for path in paths}


def killed_job(cluster, *flags, meanwhile=lambda: None):
    """It has written a checkpoint, of which the PFS has nothing."""
    signals = shared_directory(cluster.pfs.parent / "signals")
    for name, content in CONTENT.items():
        (signals / name).write_bytes(content)
    for name, content in PREVIOUS.items():
        (cluster.pfs / name).write_bytes(content)
        shutil.chown(cluster.pfs / name, USERS["u1"], USERS["u1"])
    with gate_shut(cluster.pfs) as await_drain:
        job = cluster.sbatch(CHECKPOINT.format(signals=signals), "--nvm-staging", "-N3", *flags)
        await_drain()
        (signals / "go").touch()
        job.wait_for_output("written")
        meanwhile()
        kill(cluster, job)
    return job


def kill(cluster, job):
    cluster.run("scancel", "--signal=KILL", job.id)
    job.wait()


def recover(cluster, *words):
    return cluster.run("nvm-staging", "recover", *words, cwd=cluster.root, check=False)


def set_state(cluster, node, state):
    cluster.controller.run("scontrol", "update", f"nodename={node}", f"state={state}", "reason=x")


def release(cluster):
    """The nodes' next staged job releases what root holds for an area."""
    return cluster.sbatch("true", "--nvm-staging", "-N3").succeed()


def test_a_lost_node_leaves_the_previous_checkpoint_until_it_is_back(cluster):
    cluster.configure(epilog_timeout=1)
    job = killed_job(cluster)
    assert "not on the PFS: LATEST, gate, n1, n2, n3" in job.output
    assert job.output.count(f"'nvm-staging recover {job.id}.0' on a login node") == 1
    assert "removed after" not in job.output

    set_state(cluster, "n2", "down")
    restart = cluster.sbatch('cat "$NVM_STAGING_DIR/LATEST"', "--nvm-staging", "-w", "n3").succeed()
    assert f"newer data for {cluster.pfs} is waiting on the nodes of job {job.id}" in restart.output
    assert restart.output.count("previous") == 1

    result = recover(cluster, job.id)
    assert result.returncode == 74
    assert "not on the PFS: LATEST, n2, n3\n" in result.stderr
    assert "on an absent node: n2\n" in result.stderr
    assert "n2 cannot run a job (down" in result.stderr
    assert files(cluster.pfs) == PREVIOUS | {"n1": CONTENT["n1"]}
    stranger = cluster.sbatch("true", "--nvm-staging", "-w", "n3", user="u2").succeed()
    assert f"another user's job {job.id}" in stranger.output

    elsewhere = shared_directory(cluster.pfs.parent / "elsewhere")
    result = recover(cluster, job.id, "--to", elsewhere)
    assert result.returncode == 74
    assert "n2 is not delivered: some of the data is on n2" in result.stderr
    assert files(elsewhere) == {name: NEW[name] for name in ["n3", "LATEST"]}

    # The node is back, but busy.
    set_state(cluster, "n2", "resume")
    blocker = cluster.sbatch("echo here; sleep 600", "--exclusive", "-w", "n2", user="u2")
    blocker.wait_for_output("here")
    waiting = cluster.start("nvm-staging", "recover", job.id)
    wait_until(lambda: len(cluster.queue()) == 2, "the recovery to be queued")
    cluster.run("scancel", blocker.id, user="u2")
    assert "is recovered" in waiting.finish(check=True).stderr
    assert files(cluster.pfs) == NEW
    assert "waiting" not in release(cluster).output


def test_the_deputy_stands_in_for_a_lost_first_node_after_a_reboot(cluster):
    cluster.configure(epilog_timeout=1)
    job = killed_job(cluster, "--nvm-staging-copies=2")
    for node in cluster.nodes.values():
        node.run("sh", "-c", "rm -rf /run/nvm-staging/*")
    set_state(cluster, "n1", "down")
    assert "n1 may still hold data" in recover(cluster, job.id).stderr
    assert files(cluster.pfs) == NEW

    # What the first node has is outdated, and must not be drained again.
    (cluster.pfs / "LATEST").unlink()
    set_state(cluster, "n1", "resume")
    wait_until(cluster.idle, "the node to return")
    assert "recovered or discarded before" in recover(cluster).stderr
    assert files(cluster.pfs) == CONTENT


def test_a_first_node_that_was_reset_yields_to_the_deputy(cluster):
    cluster.configure(epilog_timeout=1)
    job = killed_job(cluster, "--nvm-staging-copies=2")
    # As after a power cut: no orderly end, and the end of Redis's file never reached the SSD.
    (kept,) = cluster.nodes["n1"].ssd.iterdir()
    (kept / "daemons.log").unlink()
    for log in kept.glob("redis/**/*.aof"):
        os.truncate(log, log.stat().st_size // 2)
    cluster.nodes["n1"].run("sh", "-c", "rm -rf /run/nvm-staging/*")
    inside = cluster.sbatch(f"nvm-staging recover {job.id}", "-N3", "--exclusive").succeed()
    assert "is recovered" in inside.output
    assert files(cluster.pfs) == NEW
    release(cluster)


def test_an_area_of_run_is_found_through_slurm_when_its_notes_are_gone(cluster):
    script = """srun sh -c 'until [ -e go ]; do sleep 0.05; done
        hostname > "$NVM_STAGING_DIR/$(hostname)"; echo written'; sleep 600"""
    (cluster.pfs / "job").write_text(f"echo started; {script}")
    job = cluster.sbatch(
        f"nvm-staging run --config {cluster.site_file} --drain-rate 1K sh job", "-N3"
    )
    job.wait_for_output("started")
    assert recover(cluster, job.id).returncode == 75
    (cluster.pfs / "go").touch()
    (manager,) = cluster.nodes["n1"].daemons("manager")
    job.wait_for_output("written\n" * 3)
    manager.suspend()
    for node in cluster.nodes.values():
        for keeper in node.daemons("keeper"):
            keeper.kill()
    kill(cluster, job)
    shutil.rmtree(cluster.root / "home/u1/.local")
    result = recover(cluster, job.id, "--config", cluster.site_file)
    assert "is recovered" in result.stderr
    assert {name: (cluster.pfs / name).read_text() for name in NODES} == {
        n: f"{n}\n" for n in NODES
    }


def test_leftovers_expire_only_after_the_announced_date(cluster):
    def leftovers(node, *words):
        command = ["nvm-staging", "leftovers", "--json", "--config", cluster.site_file, *words]
        return json.loads(cluster.nodes[node].run(*command).stdout)

    cluster.configure(epilog_timeout=1, expire_after="14d")
    running = []
    job = killed_job(cluster, meanwhile=lambda: running.extend(leftovers("n1")))
    assert running == []
    assert "it is removed after 20" in job.output
    (listed,) = leftovers("n1", job.id, "--expire", "--after=1s")
    assert (listed["user"], listed["area"], listed["removed"]) == ("u1", f"{job.id}.0", False)
    assert listed["ssd_bytes"] >= 3 << 20
    assert 0 <= listed["expires"] - listed["started"] - 14 * 86400 < 600
    assert "it is removed after 20" in release(cluster).output

    assert "is discarded" in recover(cluster, job.id, "--discard").stderr
    assert files(cluster.pfs) == PREVIOUS
    assert leftovers("n2") == []
    release(cluster)
