"""An area with pause points, whose nodes have a network namespace each."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from faults.blocks import TracedNetwork
from harness.directories import public_directory
from harness.installation import Installation
from harness.networks import address, star
from harness.nodes import Node, Nodes, keepers_of

MIB = 1 << 20
LONGEST_LIFE = 280


@dataclass(frozen=True)
class Layout:
    #: Each node's DRAM and SSD, in MiB.
    tiers: Sequence[tuple[int, int]]
    #: For the keepers' configuration.
    fields: dict[str, Any] = field(default_factory=dict)


def _kill_keepers(area: Nodes) -> None:
    for keeper in area.keepers:
        keeper.process.kill()


@contextlib.contextmanager
def traced_area(
    installation: Installation, layout: Layout, *, trace: bool = True
) -> Iterator[tuple[Nodes, list[TracedNetwork]]]:
    with public_directory() as traces, star(len(layout.tiers) - 1, None) as plain:
        networks = [TracedNetwork(each, traces / str(n)) for n, each in enumerate(plain)]
        nodes = [
            Node((networks if trace else plain)[n], address(n), memory * MIB, ssd * MIB)
            for n, (memory, ssd) in enumerate(layout.tiers)
        ]
        with keepers_of(installation, nodes, pause_points=True, **layout.fields) as area:
            # pytest-timeout's signal cannot interrupt a call that a stuck mount has accepted.
            watchdog = threading.Timer(LONGEST_LIFE, _kill_keepers, [area])
            watchdog.daemon = True
            watchdog.start()
            try:
                area.ask("wait")
                yield area, networks
            except Exception:
                print(*area.keepers, sep="\n")
                raise
            finally:
                watchdog.cancel()
