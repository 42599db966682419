"""A batch job on the test cluster."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.waiting import wait_until

if TYPE_CHECKING:
    from harness.cluster import Cluster


@dataclass(frozen=True)
class Job:
    cluster: "Cluster"
    id: int
    output_dir: Path

    @property
    def output(self) -> str:
        """Standard output and error so far, of all tasks of an array and all runs."""
        files = sorted(self.output_dir.iterdir())
        return "".join(file.read_text(errors="replace") for file in files)

    def show(self) -> list[dict[str, str]]:
        """`scontrol show job`: one record, or one for each task of an array."""
        shown = self.cluster.controller.run("scontrol", "--oneliner", "show", "job", self.id)
        return [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in shown.stdout.splitlines()]

    @property
    def state(self) -> str:
        """Such as `COMPLETED`; for an array, its tasks' different states, joined by commas."""
        return self._field("JobState")

    @property
    def exit_code(self) -> str:
        """As Slurm shows it: `74:0`."""
        return self._field("ExitCode")

    def wait(self, timeout: float = 120) -> "Job":
        """Wait until the job has left the queue, so until its epilogs have ended."""

        def ended() -> bool:
            self.cluster.observe()
            return self.id not in self.cluster.queue()

        wait_until(ended, f"the end of job {self.id}", timeout)
        return self

    def succeed(self, timeout: float = 120) -> "Job":
        self.wait(timeout)
        assert (self.state, self.exit_code) == ("COMPLETED", "0:0"), str(self)
        return self

    def wait_for_output(self, text: str, timeout: float = 60) -> None:
        def printed() -> bool:
            self.cluster.observe()
            queued = self.id in self.cluster.queue()
            found = text in self.output
            assert found or queued, f"ended without printing {text!r}:\n{self}"
            return found

        wait_until(printed, f"{text!r} from job {self.id}", timeout)

    def _field(self, name: str) -> str:
        return ",".join(sorted({record[name] for record in self.show() if name in record}))

    def __str__(self) -> str:
        return f"job {self.id}: {self.state} {self.exit_code}\n{self.output[-8000:]}"
