// What the MPI test programs share: the rank, and a check that ends the whole job.
#include <mpi.h>
#include <stdio.h>

static int rank, ranks;

#define CHECK(condition) check(condition, #condition, __func__, __LINE__)

static void check(int holds, const char *condition, const char *function, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, %s, line %d: not true: %s\n", rank, function, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void start_mpi(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}
