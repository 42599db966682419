"""A partition delays the job and the drain, and nothing else."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from faults.application import POOL
from faults.blocks import written_blocks
from faults.crashes import LAYOUTS, Tally, trial
from faults.daemons import Pause
from faults.traced_area import Layout, traced_area
from harness.networks import address
from harness.waiting import wait_until


@contextlib.contextmanager
def cut_off(networks, node):
    networks[0].plain.shell(f"ip link set port{node} down")
    yield
    networks[0].plain.shell(f"ip link set port{node} up")


def test_links_go_down_and_up(installation):
    with trial(installation, LAYOUTS["three kinds"], 4, Tally()) as life:
        for node, moment in [(1, "block-gathered"), (2, "planned"), (1, "segment-moved")]:
            with contextlib.ExitStack() as stack:
                with life.frozen_at(moment):
                    stack.enter_context(cut_off(life.networks, node))
                time.sleep(0.3)
        life.end_in_order()


@contextlib.contextmanager
def killed_behind_stuck_requests(area, networks, node):
    """Releases, for which no process waits, take all of the mount's threads while it is cut off."""
    mount = area.mounts[node]
    (area.pfs / "input").write_text("input")
    readers = [(mount / "input").open() for _ in range(16)]
    victim = networks[node].plain.start("sh", "-c", f"exec 3> {mount}/open; echo OPEN; exec cat")
    victim.wait_for_output("OPEN")
    with cut_off(networks, node):
        for reader in readers:
            reader.close()
        victim.process.kill()
        yield
        wait_until(lambda: not victim.running, "the killed process to die")


def test_a_partition_outlasts_every_connection(installation):
    def is_connected():
        sockets = networks[1].plain.start("ss", "-Ht", "state", "established", "dst", address(0))
        time.sleep(0.5)
        return sockets.finish(check=True).stdout

    with (
        ThreadPoolExecutor() as pool,
        traced_area(installation, Layout([(0, 0), (12, 0), (0, 0)])) as (area, networks),
        killed_behind_stuck_requests(area, networks, 2),
    ):
        pause = Pause(area, "block-gathered")
        (area.mounts[1] / "before").write_bytes(POOL[:1000])
        wait_until(pause.held, "the drain to reach the benefactor")
        with cut_off(networks, 1):
            writers = [
                pool.submit((mount / f"during-{node}").write_bytes, POOL)
                for node, mount in enumerate(area.mounts[:2])
            ]
            wait_until(lambda: not is_connected(), "the connections to time out")
            wait_until(lambda: "reach the benefactor on n1" in area.keepers[0].stderr, "a warning")
            pause.close()
            assert not (area.pfs / "before").exists()
        assert [writer.result() for writer in writers] == [len(POOL)] * 2
        wait_until(lambda: not area.ask("status")["status"]["backlog_entries"], "the drain")
        area.ask("drain")
        assert (area.pfs / "before").read_bytes() == POOL[:1000]
        assert [(area.pfs / f"during-{node}").read_bytes() for node in (0, 1)] == [POOL] * 2
        # The request that nobody waited for any more has written nothing.
        first, *_ = written_blocks([network.trace for network in networks]).values()
        assert len(first) == 1
