"""Builds the programs in programs/."""

import functools
import subprocess
from pathlib import Path

import pytest

from harness.directories import public_directory
from harness.installation import C_FLAGS


@pytest.fixture(scope="session")
def build():
    """`build(compiler, source, *flags)` gives a program that the cluster's users can run."""
    with public_directory() as directory:

        @functools.cache
        def built(compiler, source, *flags):
            program = directory / f"{source}.{compiler}"
            path = Path(__file__).parent / "programs" / source
            subprocess.run([compiler, *C_FLAGS, path, *flags, "-o", program], check=True)
            return program

        yield built
