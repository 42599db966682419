// parallel_netcdf FILE: all ranks add records to a NetCDF-4 file, in two sittings, and read it back.
#include <netcdf.h>
#include <netcdf_par.h>

#include "ranks.h"

enum { CELLS = 5000, RECORDS = 6, MAX_RANKS = 8 };

static int mine[CELLS], whole[RECORDS * CELLS * MAX_RANKS];

#define NC(call) CHECK((call) == NC_NOERR)

static void put(int file, const char *name, int access, size_t record) {
    int variable, dimensions;
    size_t corner[] = {record, rank * CELLS}, part[] = {1, CELLS};
    for (int n = 0; n < CELLS; n++) mine[n] = (record * ranks + rank) * CELLS + n;
    NC(nc_inq_varid(file, name, &variable));
    NC(nc_inq_varndims(file, variable, &dimensions));
    NC(nc_var_par_access(file, variable, access));
    NC(nc_put_vara_int(file, variable, corner + 2 - dimensions, part + 2 - dimensions, mine));
}

static void check_counts_up(int file, const char *name, int records) {
    int variable;
    NC(nc_inq_varid(file, name, &variable));
    NC(nc_get_var_int(file, variable, whole));
    for (int n = 0; n < records * CELLS * ranks; n++) CHECK(whole[n] == n);
}

int main(int count, char **words) {
    int file, dimensions[2], variable;
    start_mpi();
    CHECK(count == 2 && ranks <= MAX_RANKS);

    // By default NetCDF first fills each variable, from whichever rank it likes.
    NC(nc_create_par(words[1], NC_NETCDF4, MPI_COMM_WORLD, MPI_INFO_NULL, &file));
    NC(nc_def_dim(file, "time", NC_UNLIMITED, &dimensions[0]));
    NC(nc_def_dim(file, "cell", CELLS * ranks, &dimensions[1]));
    NC(nc_def_var(file, "grid", NC_INT, 1, &dimensions[1], &variable));
    NC(nc_def_var(file, "field", NC_INT, 2, dimensions, &variable));
    NC(nc_enddef(file));
    put(file, "grid", NC_INDEPENDENT, 0);
    for (int record = 0; record < RECORDS / 2; record++) put(file, "field", NC_COLLECTIVE, record);
    NC(nc_close(file));

    NC(nc_open_par(words[1], NC_WRITE, MPI_COMM_WORLD, MPI_INFO_NULL, &file));
    for (int record = RECORDS / 2; record < RECORDS; record++)
        put(file, "field", NC_COLLECTIVE, record);
    NC(nc_close(file));

    NC(nc_open_par(words[1], NC_NOWRITE, MPI_COMM_WORLD, MPI_INFO_NULL, &file));
    check_counts_up(file, "grid", 1);
    check_counts_up(file, "field", RECORDS);
    NC(nc_close(file));
    return MPI_Finalize();
}
