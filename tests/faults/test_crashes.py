"""Guarantees 1 to 4 under `kill -9`. `make soak` does the same for much longer."""

import contextlib
import itertools
import os

import pytest

from faults.application import POOL, Step, write
from faults.blocks import contested, written_blocks
from faults.crashes import ANY_MOMENT, LAYOUTS, MOMENTS, RESTARTED, Tally, trial
from faults.daemons import Pause, daemon, kill
from faults.history import History, Violation
from faults.traced_area import Layout, traced_area
from harness.waiting import wait_until


def test_a_crash_at_every_step_of_an_epoch(installation):
    others = itertools.cycle(["application", "benefactor", "redis", "all but the mounts"])
    with trial(installation, LAYOUTS["three kinds"], 1, Tally()) as life:
        for moment in MOMENTS:
            life.crash("manager", moment)
            life.crash(next(others), moment)
        life.crash("mount", ANY_MOMENT)
        life.crash("mount", "block-written")
        life.end_in_order()


@pytest.mark.parametrize("layout", ["one node", "sync=ssd", "copies=2"])
def test_each_is_killed_and_then_all_at_once(installation, layout):
    with trial(installation, LAYOUTS[layout], 2, Tally()) as life:
        for victim in RESTARTED:
            life.crash(victim, ANY_MOMENT)
        life.end_in_a_crash("entry-applied")


def test_a_drain_that_publishes_short_files_is_caught(installation):
    with (
        pytest.raises(Violation, match="none of the job's states"),
        trial(installation, LAYOUTS["one node"], 3, Tally()) as life,
    ):
        for _ in range(100):
            with life.frozen_at("shadows-synced"):
                for shadow in life.area.pfs.glob(".nvm-staging-*/shadow-*"):
                    os.truncate(shadow, 1)


@pytest.mark.parametrize(
    ("shown", "drained"),
    [([["LATEST"]], False), ([["ckpt"], []], False), ([["ckpt"]], True)],
    ids=["a marker before its checkpoint", "a step back", "done, but not drained"],
)
def test_a_wrong_order_is_caught(shown, drained):
    history = History()
    for name in ("ckpt", "LATEST"):
        history.begin(Step("write", name, size=9))
        history.acknowledge()
    *right, wrong = [{name: history.states[-1][name] for name in names} for names in shown]
    for tree in right:
        history.check(tree)
    with pytest.raises(Violation):
        history.check(wrong, drained=drained)


def test_each_block_of_a_shared_file_is_written_by_one_node(installation):
    step = Step("write together", "shared", size=len(POOL))
    with traced_area(installation, Layout([(24, 0)] * 3)) as (area, networks):
        # Or a part might drain while the file is open, and its blocks pass on to other nodes.
        with contextlib.closing(Pause(area, "planned")) as pause:
            (area.mounts[0] / "first").mkdir()
            wait_until(pause.held, "the drain")
            write(step, [f"{mount}/shared" for mount in area.mounts])
        area.ask("drain")
        assert (area.pfs / "shared").read_bytes() == POOL
        traces = [network.trace for network in networks]
        writers = [{each.node for each in block} for block in written_blocks(traces).values()]
        assert [len(nodes) for nodes in writers] == [1] * 4
        assert len(set.union(*writers)) > 1
        # Two nodes that did just the same would be noticed.
        assert len(contested(written_blocks(traces * 2))) == 4


def test_a_crash_while_the_next_epoch_is_written(installation):
    names = [str(number) for number in range(2300)]
    with traced_area(installation, Layout([(24, 96)]), trace=False) as (area, _):
        with contextlib.closing(Pause(area, "planned")) as first:
            for name in names:
                (area.mounts[0] / name).write_text(name)
            assert first.held()
            ahead = Pause(area, "written-ahead")
        wait_until(ahead.held, "the look-ahead")
        kill(daemon(area, 0, each) for each in ("manager", "redis", "benefactor"))
        ahead.close()
        area.ask("drain")
        assert [(area.pfs / name).read_text() for name in names] == names


def test_what_a_dead_mount_had_leased_is_freed(installation):
    def used():
        tiers = area.ask("status")["status"]["benefactors"]
        return sum(each["memory_used_bytes"] + each["ssd_used_bytes"] for each in tiers)

    with traced_area(installation, Layout([(6, 0), (0, 16), (0, 0)]), trace=False) as (area, _):
        mount = daemon(area, 2, "mount")
        (area.mounts[2] / "closed").write_bytes(POOL[:1_500_000])
        kill([mount])
        wait_until(lambda: not used(), "the tiers to empty")
        assert (area.pfs / "closed").read_bytes() == POOL[:1_500_000]
