"""MPI-IO, HDF5 and NetCDF on three nodes, with the libraries' default drivers and no hints.

The programs check their files on every rank, and the tests check them again on the PFS.
"""

import subprocess

import h5py
import numpy as np
import pytest

from harness.mpi import MPI_ENV, MPICH, OPEN_MPI, Mpi

RANKS, BLOCK, ROUNDS = 3, 5000, 20
# What docs/users.md advises where the preloaded library is absent.
OMPIO_LOCKS = {"OMPI_MCA_fs_ufs_lock_algorithm": "2"}
ROMIO_LOCKS = {"ROMIO_FSTYPE_FORCE": "nfs:"}
LIBRARIES = pytest.mark.parametrize(
    "mpi",
    [
        pytest.param(MPICH, id="MPICH"),
        pytest.param(OPEN_MPI, id="Open MPI"),
        pytest.param(
            Mpi(OPEN_MPI.compiler, f"{OPEN_MPI.launcher} --mca io ^ompio"), id="Open MPI's ROMIO"
        ),
    ],
)


def run_ranks(cluster, mpi, *commands, env=None):
    lines = [f'{mpi.launcher} env -C "$NVM_STAGING_DIR" {command}' for command in commands]
    flags = [f"--nodes={RANKS}", "--nvm-staging"]
    cluster.sbatch("\n".join(lines), *flags, env=MPI_ENV | (env or {})).succeed()


def integers(cluster, name):
    return np.fromfile(cluster.pfs / name, np.intc)


def assert_counts_up(found, length, first=0):
    np.testing.assert_array_equal(np.ravel(found), np.arange(first, first + length))


@LIBRARIES
def test_collective_writes_and_writes_that_only_a_barrier_orders(cluster, build, mpi):
    run_ranks(cluster, mpi, f"{build(mpi.compiler, 'mpi_io.c')} collective overwrite")

    assert_counts_up(integers(cluster, "collective"), ROUNDS * RANKS * BLOCK)
    assert_counts_up(integers(cluster, "overwrite"), RANKS * BLOCK)


def test_without_the_library_romios_nfs_driver_orders_writes(cluster, build):
    cluster.change_defaults(intercept="off")
    program = build(MPICH.compiler, "mpi_io.c")

    run_ranks(cluster, MPICH, f"{program} overwrite preallocate sieving", env=ROMIO_LOCKS)

    assert_counts_up(integers(cluster, "overwrite"), RANKS * BLOCK)
    assert_counts_up(integers(cluster, "preallocate"), RANKS * BLOCK)
    assert_counts_up(integers(cluster, "sieving"), ROUNDS * RANKS * 100)


@LIBRARIES
def test_unifyfs_547_ranks_write_alternate_integers_with_data_sieving(cluster, build, mpi):
    run_ranks(cluster, mpi, f"{build(mpi.compiler, 'mpi_io.c')} sieving")

    assert_counts_up(integers(cluster, "sieving"), ROUNDS * RANKS * 100)


@LIBRARIES
def test_unifyfs_549_544_543_shared_pointer_atomic_mode_and_preallocation(cluster, build, mpi):
    run_ranks(cluster, mpi, f"{build(mpi.compiler, 'mpi_io.c')} shared_pointer atomic preallocate")

    blocks = integers(cluster, "shared_pointer").reshape(-1, BLOCK)
    assert_counts_up(blocks[blocks[:, 0].argsort()], ROUNDS * RANKS * BLOCK)
    assert_counts_up(integers(cluster, "atomic"), BLOCK, first=ROUNDS - 1)
    assert_counts_up(integers(cluster, "preallocate"), RANKS * BLOCK)
    # The libraries keep the shared pointer in a file of their own.
    assert len(list(cluster.pfs.iterdir())) == 3


def package(*question):
    return subprocess.check_output(["pkg-config", *question], text=True).split()


@pytest.mark.parametrize(
    ("settings", "env"),
    [
        pytest.param({}, {}, id="by default"),
        pytest.param({"nodes": 1}, {}, id="one node contributes"),
        pytest.param({"intercept": "off"}, OMPIO_LOCKS, id="through FUSE, with locks"),
    ],
)
def test_parallel_hdf5_and_netcdf(cluster, build, settings, env):
    cluster.change_defaults(**settings)
    # Debian's netcdf-mpi.pc names the serial library's headers.
    (prefix,) = package("--variable=prefix", "netcdf-mpi")
    flags = [f"-I{prefix}/include", *package("--cflags", "--libs", "netcdf-mpi", "hdf5-openmpi")]
    hdf5 = build(OPEN_MPI.compiler, "parallel_hdf5.c", *flags)
    netcdf = build(OPEN_MPI.compiler, "parallel_netcdf.c", *flags)

    run_ranks(cluster, OPEN_MPI, f"{hdf5} steps.h5", f"{netcdf} records.nc", env=env)

    with h5py.File(cluster.pfs / "steps.h5") as file:
        for step in range(4):
            for layout in ("contiguous", "filled", "chunked", "compressed"):
                assert_counts_up(file[f"{step}/{layout}"], 64 * 500 * RANKS, first=step)
    with h5py.File(cluster.pfs / "records.nc") as file:
        assert_counts_up(file["grid"], 5000 * RANKS)
        assert_counts_up(file["field"], 6 * 5000 * RANKS)
