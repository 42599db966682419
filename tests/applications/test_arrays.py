"""NumPy, safetensors and h5py, each node reading what the others wrote; see programs/arrays.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

NODES = range(3)
VALUES = np.arange(3 * 100_001, dtype=np.float64)

pytestmark = pytest.mark.parametrize("intercept", ["on", "off"])


@pytest.fixture
def run_cases(cluster, intercept):
    def run(*cases):
        program = shutil.copy(Path(__file__).parent / "programs/arrays.py", cluster.pfs)
        task = f'env -C "$NVM_STAGING_DIR" python {program} {" ".join(cases)}'
        flags = ["--nodes=3", f"--nvm-staging-intercept={intercept}"]
        return cluster.sbatch(f"srun --kill-on-bad-exit {task}", *flags).succeed()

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
