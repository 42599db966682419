"""The process that does a job's I/O, one step for each line of input, so that it can be killed."""

import contextlib
import json
import os
import random
import signal
import sys
import zlib
from typing import NamedTuple

POOL = random.Random(0).randbytes(4 << 20)
#: Does not divide a block, so the nodes that share a file all have a part of each.
PIECE = 300_000


class Step(NamedTuple):
    verb: str
    path: str
    #: For `rename`.
    target: str = ""
    #: The bytes to write are `POOL[start:][:size]`.
    start: int = 0
    size: int = 0
    #: For `patch`.
    offset: int = 0

    @property
    def content(self) -> bytes:
        return POOL[self.start : self.start + self.size]


def write(step: Step, paths: list[str]) -> None:
    files = [os.open(paths[0], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)]
    files += [os.open(path, os.O_WRONLY) for path in paths[1:]]
    drafts = [bytes(step.size)] if step.verb == "write twice" else []
    for content in [*drafts, step.content]:
        for turn, at in enumerate(range(0, step.size, PIECE)):
            piece = content[at : at + PIECE]
            assert os.pwrite(files[turn % len(files)], piece, at) == len(piece)
    for file in files:
        os.close(file)


def perform(step: Step, mounts: list[str], again: bool) -> int:
    """Returns a checksum of what it has read."""
    paths = [f"{mount}/{step.path}" for mount in mounts]
    if step.verb == "read":
        with open(paths[0], "rb") as source:
            return zlib.crc32(source.read())
    if step.verb == "patch":
        file = os.open(paths[0], os.O_WRONLY)
        assert os.pwrite(file, step.content, step.offset) == step.size
        os.close(file)
    elif step.verb == "rename":
        with contextlib.suppress(*[FileNotFoundError] * again):
            os.rename(paths[0], f"{mounts[0]}/{step.target}")
    elif step.verb in ("mkdir", "rmdir", "unlink"):
        with contextlib.suppress(*[FileNotFoundError, FileExistsError] * again):
            getattr(os, step.verb)(paths[0])
    else:
        write(step, paths)
    return 0


if __name__ == "__main__":
    for line in sys.stdin:
        fields, mounts, again = json.loads(line)
        try:
            print(perform(Step(*fields), mounts, again), flush=True)
        except (OSError, AssertionError) as error:
            print(repr(error), flush=True)
            # An orderly exit would close the half-written file, and so vouch for it.
            os.kill(os.getpid(), signal.SIGKILL)
