"""A PFS that refuses writes, or does not answer, is waited for."""

import contextlib
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.application import POOL
from faults.daemons import Pause, daemon
from faults.devices import filled, small_disk
from faults.traced_area import Layout, traced_area
from harness.commands import Command
from harness.directories import shared_directory
from harness.waiting import wait_until


def full(_, pfs):
    return filled(pfs, leaving=1 << 20)


@contextlib.contextmanager
def read_only(_, pfs):
    subprocess.run(["mount", "-o", "remount,ro", pfs], check=True)
    yield
    subprocess.run(["mount", "-o", "remount,rw", pfs], check=True)


@contextlib.contextmanager
def over_quota(area, _):
    """Emulated, as NFS reports it: the writes succeed, and the sync fails."""
    inject = ["--trace=fdatasync", "--inject=fdatasync:error=EDQUOT"]
    tracer = Command(["strace", "-f", *inject, "-p", daemon(area, 0, "benefactor").pid])
    try:
        wait_until(lambda: "attached" in tracer.stderr, "strace")
        yield
    finally:
        tracer.kill()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(full, "No space left"), (read_only, "Read-only file system"), (over_quota, "quota exceeded")],
)
def test_the_drain_names_the_cause_and_goes_on_once_it_is_mended(installation, fault, cause):
    with (
        ThreadPoolExecutor() as pool,
        small_disk("48M") as pfs,
        traced_area(installation, Layout([(6, 0)], {"dir": pfs}), trace=False) as (area, _),
    ):
        (pfs / "ckpt").write_text("previous")
        with contextlib.closing(Pause(area, "planned")) as pause:
            (area.mounts[0] / "ckpt").write_bytes(POOL)
            with (area.mounts[0] / "larger than the tiers").open("wb") as file:
                writer = pool.submit(file.write, POOL * 2)
                with fault(area, pfs):
                    pause.close()
                    error = wait_until(lambda: area.ask("status")["status"]["drain_error"], cause)
                    assert cause in error and str(pfs) in error
                    assert (pfs / "ckpt").read_text() == "previous"
                    assert not writer.done()
                writer.result()
        area.ask("drain")
        assert (pfs / "ckpt").read_bytes() == POOL
        assert (pfs / "larger than the tiers").read_bytes() == POOL * 2


@pytest.mark.leaves_data
def test_a_hung_pfs_leaves_no_unkillable_task(cluster):
    node, site = cluster.nodes["n1"], cluster.site_file
    backing, hung = (shared_directory(cluster.pfs / name) for name in ("backing", "hung"))
    (backing / "input").write_bytes(POOL * 16)
    node.start("bindfs", "-f", backing, hung)
    wait_until((node.path(hung) / "input").exists, "bindfs")
    (server,) = [process for process in node.processes() if process.name() == "bindfs"]
    script = """
        exec 3< "$NVM_STAGING_DIR/input"; head -c 1 <&3 > /dev/null
        head -c 3M backing/input > "$NVM_STAGING_DIR/ckpt"
        echo written; until [ -e go ]; do sleep 0.1; done
        echo reading; cat <&3 > /dev/null
    """
    cluster.configure(epilog_timeout=1, lift_drain_rate=False)
    flags = [f"--nvm-staging-dir={hung}", "--nvm-staging-drain-rate=300K", "--nodelist=n1"]
    job = cluster.sbatch(script, *flags)
    job.wait_for_output("written")
    server.send_signal(signal.SIGSTOP)
    try:
        (cluster.pfs / "go").touch()
        job.wait_for_output("reading")
        wait_until(lambda: any(each.name() == "cat" for each in node.processes()), "the reader")
        cluster.run("scancel", job.id)
        assert job.wait().state == "CANCELLED"
        cluster.assert_idle()
    finally:
        server.send_signal(signal.SIGCONT)
    assert any("cannot die while it waits" in log for log in node.keepers.logs().values())
    wait_until(lambda: not node.daemons(), "the daemons to end")
    cluster.run("srun", "--nodelist=n1", "nvm-staging", "recover", job.id, "--config", site)
    assert (backing / "ckpt").read_bytes() == POOL[: 3 << 20]
