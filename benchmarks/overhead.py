"""What an area costs a program that only computes."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.bench import FILE, MIB, Bench
from benchmarks.table import Row, Target
from benchmarks.throughput import MB, ratios
from harness.nodes import ask_keeper

DRAIN_RATE = 100 * MB


class Computation(NamedTuple):
    seconds: float
    #: The part of them in which a hypervisor let the average core run.
    granted: float


def _compute(bench: Bench, millions: int) -> Computation:
    before = psutil.cpu_times().steal
    seconds = float(subprocess.check_output([bench.installation.bin / "compute", str(millions)]))
    stolen = (psutil.cpu_times().steal - before) / (os.cpu_count() or 1)
    return Computation(seconds, seconds - stolen)


def computing(bench: Bench) -> list[Row]:
    size = bench.mib(384)
    # The program ends before the drain does, whatever this machine's speed.
    millions = max(1, round(0.7 * size * MIB / DRAIN_RATE / _compute(bench, 50).seconds * 50))
    alone, beside, rates = [], [], []
    # Most of the file is read back from the SSD, which costs more than from DRAM.
    sizes = {"memory": f"{size // 3}M", "ssd": "32G" if bench.shrink == 1 else "2G"}
    with bench.open(None, drain=True, drain_rate=f"{DRAIN_RATE // MB}MB", **sizes) as area:
        keeper = Path(area.env["NVM_STAGING_FAST_PATH"])
        for turn in bench.repetitions(5):
            alone.append(_compute(bench, millions))
            bench.burst("write", area.dir / f"{FILE}-{turn}", size)
            before = ask_keeper(keeper, "status")["status"]["pfs_bytes"]
            beside.append(_compute(bench, millions))
            drained = ask_keeper(keeper, "status")["status"]["pfs_bytes"] - before
            rates.append(drained / beside[-1].seconds)
            ask_keeper(keeper, "flush")

    def row(work: str, alone: list[float], beside: list[float], bound: float | None) -> Row:
        return Row(
            work,
            f"with nothing to drain: {median(alone):.2f} s",
            f"{median(beside):.2f} s, with {median(rates) / MB:.0f} MB/s drained",
            [ratio - 1 for ratio in ratios(beside, alone)],
            Target(bound, "{:.1%} slower", is_upper=True),
        )

    return [
        row(
            "a compute-bound program on all cores, while the drain runs at 100 MB/s",
            [each.seconds for each in alone],
            [each.seconds for each in beside],
            0.05,
        ),
        row(
            "the same, less the time that a hypervisor kept from the cores",
            [each.granted for each in alone],
            [each.granted for each in beside],
            None,
        ),
    ]


def _scheduled(processes: list[psutil.Process]) -> tuple[float, int]:
    """Seconds on a core and times run, over all threads. /proc's ticks would be too coarse."""
    files = [
        file for each in processes for file in Path(f"/proc/{each.pid}").glob("task/*/schedstat")
    ]
    counts = [list(map(int, file.read_text().split())) for file in files]
    return sum(count[0] for count in counts) / 1e9, sum(count[2] for count in counts)


def idle(bench: Bench) -> list[Row]:
    seconds = 20 / bench.shrink
    shares, wakings = [], []
    with bench.area(memory=256, ssd=256) as area:
        bench.burst("write", area.dir / FILE, bench.mib(64))
        area.flush()
        # The last lease ends, and its segment is sealed.
        time.sleep(bench.compute_seconds / bench.shrink)
        launcher = psutil.Process(area.command.process.pid)
        processes = [launcher, *launcher.children(recursive=True)]
        for _ in bench.repetitions(1):
            before = _scheduled(processes)
            time.sleep(seconds)
            after = _scheduled(processes)
            shares.append((after[0] - before[0]) / seconds)
            wakings.append((after[1] - before[1]) / seconds)
    return [
        Row(
            "an idle area: all its processes, Redis included",
            "one core",
            f"{median(wakings):.1f} wake-ups a second",
            shares,
            # About what `top` can show.
            Target(0.001, "{:.3%}", is_upper=True),
        )
    ]
