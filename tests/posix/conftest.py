"""The tests here share areas of three nodes: one as on this kernel, one as before Linux 6.6."""

import contextlib
import os
import sys
import uuid

import pytest

from harness.commands import Command
from harness.nodes import three_nodes


@pytest.fixture(scope="module", params=["direct", "cached"])
def nodes(request, installation):
    with three_nodes(installation, old_kernel=request.param == "cached") as area:
        yield area


class Place:
    """One test's directory, as each node and the PFS show it."""

    def __init__(self, nodes, installation, stack):
        self._nodes, self._library, self._stack = nodes, installation.library, stack
        name = uuid.uuid4().hex
        self.pfs = nodes.pfs / name
        self.pfs.mkdir()
        self.views = [mount / name for mount in nodes.mounts]
        self.a, self.b, self.c = self.views
        self.dir = self.a

    def python(self, node, script, *arguments):
        """Starts a script on a node, with the fast path."""
        fast = {
            "LD_PRELOAD": str(self._library),
            "NVM_STAGING_FAST_PATH": str(self._nodes.run_dirs[node]),
        }
        imports = "import fcntl, mmap, os, signal, sys\n"
        words = [sys.executable, "-uS", "-c", imports + script, *arguments]
        command = Command(words, os.environ | fast, self.views[node])
        self._stack.callback(command.kill)
        return command

    def drained(self):
        self._nodes.ask("flush")
        return self.pfs


@pytest.fixture
def place(nodes, installation):
    with contextlib.ExitStack() as stack:
        yield Place(nodes, installation, stack)
