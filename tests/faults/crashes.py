"""One area's life: crash after crash, with the PFS checked at each, and then an ending."""

import contextlib
import json
import random
import re
import secrets
import signal
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import psutil

from faults.blocks import TracedNetwork, contested, written_blocks
from faults.daemons import Pause, daemon, daemons, kill, stopped
from faults.history import Violation, look_at
from faults.job import FIRST_FLUSH, Job, job_in
from faults.traced_area import Layout, traced_area
from harness.installation import Installation
from harness.nodes import Nodes
from harness.waiting import wait_until

ANY_MOMENT = "a random moment"
MOMENTS = [
    ANY_MOMENT,
    *("segment-moved", "planned", "shadows-made", "block-gathered", "block-written", "task-done"),
    *("shadows-synced", "entry-applied", "amid-run", "written-in-place", "cursor-stored"),
    *("all-applied", "tidied"),
]
#: What a job outlives any number of times.
RESTARTED = ["application", "benefactor", "manager", "redis", "all but the mounts"]


LAYOUTS = {
    "one node": Layout([(6, 16)]),
    "three kinds": Layout([(6, 16), (4, 0), (0, 16)]),
    "sync=ssd": Layout([(6, 24), (0, 24)], {"sync": "ssd"}),
    "copies=2": Layout([(8, 24), (8, 0), (0, 24)], {"deputy_node": 2}),
}


@dataclass
class Tally:
    victims: Counter[str] = field(default_factory=Counter)
    moments: Counter[str] = field(default_factory=Counter)
    #: Areas, steps, flushes and blocks.
    totals: Counter[str] = field(default_factory=Counter)


@dataclass
class Trial:
    installation: Installation
    networks: list[TracedNetwork]
    area: Nodes
    job: Job
    rng: random.Random
    tally: Tally

    @contextlib.contextmanager
    def frozen_at(self, moment: str) -> Iterator[int]:
        """Checks the PFS, whose names only the manager changes. Gives the node that got there."""
        with contextlib.ExitStack() as stack:
            if moment == ANY_MOMENT:
                time.sleep(self.rng.random() / 8)
                node = self.rng.randrange(len(self.networks))
            else:
                pause = stack.enter_context(contextlib.closing(Pause(self.area, moment)))
                node = self.rng.choice(self.job.wait_for(pause.held, moment))
                # The job runs ahead of the drain meanwhile.
                time.sleep(self.rng.choice([0, 0, 0.02, 0.1]))
            with self.job.lock, stopped(daemon(self.area, 0, "manager")):
                self.job.history.check(look_at(self.area.pfs))
                yield node
        self.tally.moments[moment] += 1

    def crash(self, victim: str, moment: str) -> None:
        area = self.area
        with self.frozen_at(moment) as node:
            if victim == "application":
                self.job.kill()
            elif victim == "mount":
                self._kill_a_mount()
            elif victim == "benefactor":
                kill([daemon(area, node, victim)])
            elif victim == "all but the mounts":
                benefactors = [daemon(area, n, "benefactor") for n in range(len(area.keepers))]
                self.job.kill()
                kill([*benefactors, daemon(area, 0, "manager"), daemon(area, 0, "redis")])
            else:
                kill([daemon(area, 0, victim)])
        self.tally.victims[victim] += 1

    def _kill_a_mount(self) -> None:
        mount = self.rng.choice(self.job.mounts)
        node = self.area.mounts.index(mount)
        self.job.lose(mount)
        kill([daemon(self.area, node, "mount")])
        daemon(self.area, 0, "manager").resume()
        for run_dir in self.area.run_dirs:
            for marker in run_dir.glob("pause*"):
                marker.unlink(missing_ok=True)
        # Until then the file has two writers, and the death of one spoils the other's work.
        keeper = self.area.keepers[node]
        wait_until(lambda: "open files are released" in keeper.stderr, "word of the mount's death")

    def end_in_order(self) -> None:
        self.job.finish()
        for keeper in self.area.keepers:
            keeper.process.send_signal(signal.SIGTERM)
        for keeper in self.area.keepers:
            keeper.finish(check=True)
        self._check_drained([])

    def end_in_a_crash(self, moment: str) -> None:
        area, job = self.area, self.job
        with self.frozen_at(moment):
            everything = [psutil.Process(keeper.process.pid) for keeper in area.keepers]
            everything += [each for n in range(len(area.keepers)) for each in daemons(area, n)]
            for mount in list(job.mounts):
                job.lose(mount)
            job.close()
            kill(everything)
        job.finish()
        self.tally.victims["everything"] += 1
        partial = self._recover()["summary"]["partial_files"]
        unfinished = {job.step.path, f"{job.step.path}.partial"} if job.step else set()
        if not set(partial) <= unfinished:
            raise Violation(f"{partial} had been closed, and arrived as partial")
        self._check_drained(partial)

    def _recover(self) -> Any:
        secret = f"NVM_STAGING_SECRET={secrets.token_hex()}"
        words = ["env", secret, str(self.installation.bin / "nvm-stagingd"), "recover"]
        commands = [
            network.plain.start(*words, "--manifest", run_dir / "manifest.json")
            for network, run_dir in zip(self.networks, self.area.run_dirs, strict=True)
        ]
        first, *_ = [command.finish(check=True) for command in commands]
        return json.loads(first.stdout)

    def _check_drained(self, partial: list[str]) -> None:
        self.job.history.check(look_at(self.area.pfs), drained=True, partial=partial)
        assert not list(self.area.pfs.rglob(".nvm-staging-*")), "shadows are left on the PFS"
        for keeper in self.area.keepers:
            assert not re.search(r" ended: (?!signal: 9)", keeper.stderr), "a daemon died by itself"


@contextlib.contextmanager
def trial(installation: Installation, layout: Layout, seed: int, tally: Tally) -> Iterator[Trial]:
    with traced_area(installation, layout) as (area, networks), job_in(area, seed) as job:
        try:
            job.wait_for(lambda: job.flushes and job.steps > FIRST_FLUSH, "the first checkpoints")
            yield Trial(installation, networks, area, job, random.Random(seed), tally)
        except Exception:
            print(f"seed {seed}, {layout}, at {job.step}")
            raise
        blocks = written_blocks([network.trace for network in networks])
    assert blocks, "strace saw no write to a shadow"
    if clashes := contested(blocks):
        raise Violation(f"two nodes wrote {clashes} at once")
    tally.totals.update(areas=1, steps=job.steps, flushes=job.flushes, blocks=len(blocks))
