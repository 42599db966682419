"""Building and starting MPI programs on the test cluster, with either library."""

from dataclasses import dataclass

# The nodes share a few cores, so ranks must neither be pinned nor spin while they wait.
MPI_ENV = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
}


@dataclass(frozen=True)
class Mpi:
    """By Debian's full names, since plain `mpicc` and `mpirun` may be either library's."""

    compiler: str
    launcher: str


OPEN_MPI = Mpi("mpicc.openmpi", "mpirun.openmpi")
MPICH = Mpi("mpicc.mpich", "srun --mpi=pmi2")
