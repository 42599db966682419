"""Two writers whose data goes to benefactors in other network namespaces."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.bench import MIB, Bench
from benchmarks.table import Row, Target
from benchmarks.throughput import rate, ratios
from harness.networks import Network, address, star
from harness.nodes import Node, area_of
from harness.waiting import wait_until

GIGABIT = 1_000_000_000
#: Slow enough that this machine's cores can fill sixteen.
THROTTLED = 400_000_000


def plain_tcp(bench: Bench, sender: Network, receiver: Network, mib: int) -> float:
    program = bench.installation.bin / "streams"
    listener = receiver.start(program, "receive", address(1), mib)
    listener.wait_for_output("LISTENING")
    seconds = float(sender.start(program, "send", address(1), mib).finish(check=True).stdout)
    listener.finish(check=True)
    return seconds


def _is_faulted_in(buffers: Path) -> bool:
    stat = buffers.stat()
    return stat.st_blocks * 512 >= stat.st_size


def _burst(bench: Bench, nodes: Sequence[Node], mib: int, **fields: object) -> float:
    """The first node writes."""
    hub, library = nodes[0].network, bench.installation.library
    assert hub
    os.sync()
    with area_of(bench.installation, nodes, **fields) as area:
        buffers = [file for run_dir in area.run_dirs for file in run_dir.glob("buffers-*")]
        wait_until(lambda: all(map(_is_faulted_in, buffers)), "the buffers' memory")
        program = bench.installation.bin / "writers"
        task = ["env", f"LD_PRELOAD={library}", f"NVM_STAGING_FAST_PATH={area.run_dirs[0]}"]
        written = hub.start(*task, program, "write", area.mounts[0], mib, MIB).finish(check=True)
        area.ask("flush")
        hub.start(program, "verify", area.pfs, mib, MIB).finish(check=True)
    return float(written.stdout)


def staged(bench: Bench, networks: Sequence[Network], mib: int) -> float:
    """The writers' node has no DRAM. Each other has an m-benefactor with room for its share."""
    hub, *spokes = networks
    # A benefactor with no SSD starts the drain of open files at a quarter.
    memory = max(5 * mib // len(spokes), 48) * MIB
    others = [Node(spoke, address(index), memory) for index, spoke in enumerate(spokes, 1)]
    return _burst(bench, [Node(hub, address(0)), *others], mib)


def mirrored(bench: Bench, networks: Sequence[Network], mib: int) -> float:
    """The writers' node has the segments in its DRAM, and the other their twins."""
    nodes = [Node(each, address(index), 5 * mib * MIB) for index, each in enumerate(networks)]
    return _burst(bench, nodes, mib, deputy_node=1)


def _over_one_link(
    bench: Bench, where: str, burst: Callable[[Bench, Sequence[Network], int], float], share: float
) -> list[Row]:
    size = bench.mib(512)
    rows = []
    for link, speed in (("a link shaped to 10 Gb/s", 10 * GIGABIT), ("an unshaped veth", None)):
        plain, ours = [], []
        with star(1, speed) as (hub, spoke):
            for _ in bench.repetitions(3):
                plain.append(plain_tcp(bench, hub, spoke, size))
                ours.append(burst(bench, [hub, spoke], size))
        work = f"{size} MiB {where}, over {link}"
        baseline = f"plain TCP: {rate(size, plain)}"
        target = Target(share, "{:.0%}")
        rows.append(Row(work, baseline, rate(size, ours), ratios(plain, ours), target))
    return rows


def remote(bench: Bench) -> list[Row]:
    return _over_one_link(bench, "into another node's DRAM", staged, 0.8)


def copies(bench: Bench) -> list[Row]:
    return _over_one_link(bench, "with `copies=2`", mirrored, 0.7)


def benefactors(bench: Bench) -> list[Row]:
    share = bench.mib(64)
    rows = []
    with star(16, THROTTLED) as networks:
        link = [plain_tcp(bench, networks[0], networks[1], share) for _ in bench.repetitions(1)]
        for count in (1, 2, 4, 8, 16):
            size = count * share
            ours = [staged(bench, networks[: count + 1], size) for _ in link]
            rows.append(
                Row(
                    f"{size} MiB over {count} of the benefactors, each behind 400 Mb/s",
                    f"{count} × plain TCP on one link: {rate(size, link)}",
                    rate(size, ours),
                    ratios(link, ours),
                    Target(0.8, "{:.0%}"),
                )
            )
    return rows
