"""Which node has written which block of a shadow, and when, as strace saw it."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness.commands import Command, Word
from harness.networks import Network

BLOCK = 1 << 20
CALL = re.compile(
    r"(?P<thread>\d+) +(?P<start>[\d.]+) (?P<name>\w+)\((?P<fd>\d+)<[^>]*/(?P<shadow>shadow-\d+)>"
    r"(?:, .*, \d+, (?P<offset>\d+))?\) += (?P<result>\d+) <(?P<seconds>[\d.]+)>"
)


class TracedNetwork(Network):
    """Records the writes of all that is started in it. Closing `network` ends them."""

    def __init__(self, network: Network, trace: Path) -> None:
        super().__init__(network.pid)
        self.plain = network
        self.trace = trace

    def start(self, *words: Word) -> Command:
        calls = "--trace=pwrite64,fsync,fdatasync,close"
        options = ["-DfqqyzT", "-ttt", "-s0", "--seccomp-bpf", "--signal=none", calls]
        return self.plain.start("strace", *options, "-o", self.trace, *words)


@dataclass
class Write:
    node: int
    start: float
    #: When it was synced or closed. Until then it may be in that node's cache alone.
    end: float


Blocks = dict[tuple[str, int], list[Write]]


def written_blocks(traces: list[Path]) -> Blocks:
    blocks: Blocks = defaultdict(list)
    for node, trace in enumerate(traces):
        cached: dict[tuple[str, str], list[Write]] = defaultdict(list)
        for call in CALL.finditer(trace.read_text()):
            start, file = float(call["start"]), (call["thread"], call["fd"])
            end = start + float(call["seconds"])
            if call["name"] != "pwrite64":
                for write in cached.pop(file, []):
                    write.end = end
                continue
            cached[file].append(write := Write(node, start, end))
            first, last = int(call["offset"]), int(call["offset"]) + int(call["result"]) - 1
            for block in range(first // BLOCK, last // BLOCK + 1):
                blocks[call["shadow"], block].append(write)
    return blocks


def contested(blocks: Blocks) -> list[tuple[str, int]]:
    """Those that two nodes had in hand at once. An open file's may pass from one to another."""

    def clash(one: Write, other: Write) -> bool:
        return one.node != other.node and one.start < other.end and other.start < one.end

    return [
        block
        for block, writes in blocks.items()
        if any(itertools.starmap(clash, itertools.combinations(writes, 2)))
    ]
