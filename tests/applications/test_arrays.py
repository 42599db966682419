"""NumPy, safetensors and h5py, each node reading what the others wrote; see programs/arrays.py."""

import itertools
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

NODES = range(3)
VALUES = np.arange(3 * 100_001, dtype=np.float64)

# Under `run`, unlike under the plugin, the daemons get the job's environment.
MODES = {
    "fast path": ("", ["--nvm-staging"]),
    "through FUSE": ("", ["--nvm-staging-intercept=off"]),
    "as before Linux 6.6": (
        "NVM_STAGING_PAGE_CACHE=1 nvm-staging run --memory 24M --",
        ["--mem=1G"],
    ),
}


@pytest.fixture(params=MODES)
def run_cases(request, cluster):
    wrapper, flags = MODES[request.param]

    def run(*cases):
        program = shutil.copy(Path(__file__).parent / "programs/arrays.py", cluster.pfs)
        task = f'cd "$NVM_STAGING_DIR" && python {program} {" ".join(cases)}'
        script = f"{wrapper} srun --kill-on-bad-exit sh -c '{task}'"
        return cluster.sbatch(script, "--nodes=3", *flags).succeed()

    return run


def test_numpy_saves_and_maps(cluster, run_cases):
    run_cases("save", "memmap")

    for node in NODES:
        assert_array_equal(np.load(cluster.pfs / f"{node}.npy"), VALUES + node)
        with np.load(cluster.pfs / f"{node}.npz") as archive:
            assert_array_equal(archive["own"], VALUES + node)
    assert_array_equal(np.load(cluster.pfs / "mapped.npy"), VALUES)


def test_safetensors_195_private_and_shared_mappings(cluster, run_cases):
    content = safetensors.numpy.save({"weight": VALUES, "bias": -VALUES})
    (cluster.pfs / "old.safetensors").write_bytes(content)

    run_cases("tensors")

    assert (cluster.pfs / "old.safetensors").read_bytes() == content
    assert (cluster.pfs / "new.safetensors").read_bytes() == content


def test_h5py_1082_default_locking_works_and_refuses_a_second_writer(cluster, run_cases):
    job = run_cases("second_writer")

    refusals = re.findall(r"node (\d) was refused while node (\d) wrote", job.output)
    assert sorted(refusals) == list(itertools.permutations("012", 2))
    with h5py.File(cluster.pfs / "locked.h5") as file:
        for node in NODES:
            assert_array_equal(file[str(node)], VALUES + node)
