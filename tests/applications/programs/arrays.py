"""arrays.py CASE...: run as one task on each of three nodes, in the area."""

import itertools
import mmap
import os
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import safetensors.numpy

NODES = 3
NODE = int(os.environ["SLURM_NODEID"])
VALUES = np.arange(NODES * 100_001, dtype=np.float64)
BARRIERS = itertools.count()


def barrier() -> None:
    arrivals = Path(os.environ["NVM_STAGING_SCRATCH"], str(next(BARRIERS)))
    (arrivals / str(NODE)).mkdir(parents=True)
    while len(os.listdir(arrivals)) < NODES:
        time.sleep(0.01)


def save() -> None:
    np.save(f"{NODE}.npy", VALUES + NODE)
    np.savez(f"{NODE}.npz", plain=VALUES, own=VALUES + NODE)
    barrier()
    for node in range(NODES):
        assert np.array_equal(np.load(f"{node}.npy"), VALUES + node)
        assert np.array_equal(np.load(f"{node}.npz")["own"], VALUES + node)


def memmap() -> None:
    """The nodes take turns, since their parts share pages."""
    for node in range(NODES):
        if node == NODE:
            mode = "r+" if node else "w+"
            array = np.lib.format.open_memmap("mapped.npy", mode, VALUES.dtype, VALUES.shape)
            array.reshape(NODES, -1)[node] = VALUES.reshape(NODES, -1)[node]
            array.flush()
            del array
        barrier()
    assert np.array_equal(np.load("mapped.npy", mmap_mode="r"), VALUES)


def tensors() -> None:
    if NODE == 0:
        safetensors.numpy.save_file({"weight": VALUES, "bias": -VALUES}, "new.safetensors")
    barrier()
    for name in ("new.safetensors", "old.safetensors"):
        with safetensors.safe_open(name, "numpy") as tensors:
            assert np.array_equal(tensors.get_tensor("weight"), VALUES)
            assert np.array_equal(tensors.get_tensor("bias"), -VALUES)
        with open(name, "rb") as file:
            content = file.read()
            with mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ) as shared:
                assert shared[:] == content
            with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private:
                assert private[:] == content
                private[-8:] = b"unshared"


def second_writer() -> None:
    for node in range(NODES):
        if node == NODE:
            with h5py.File("locked.h5", "a") as file:
                file[str(node)] = VALUES + node
                file.flush()
                barrier()
                barrier()
        else:
            barrier()
            try:
                h5py.File("locked.h5", "r+")
            except BlockingIOError:
                print(f"node {NODE} was refused while node {node} wrote")
            barrier()
        barrier()
    with h5py.File("locked.h5") as file:
        assert all(np.array_equal(file[str(node)], VALUES + node) for node in range(NODES))


for case in sys.argv[1:]:
    {each.__name__: each for each in (save, memmap, tensors, second_writer)}[case]()
