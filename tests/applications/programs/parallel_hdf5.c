// parallel_hdf5 FILE: all ranks write datasets that count up, and read them back whole.
#include <hdf5.h>

#include "ranks.h"

enum { ROWS = 64, COLUMNS = 500, STEPS = 4, MAX_RANKS = 8 };
enum layout { CONTIGUOUS, FILLED, CHUNKED, COMPRESSED, LAYOUTS };

static const char *const names[] = {"contiguous", "filled", "chunked", "compressed"};
static int mine[ROWS][COLUMNS], whole[ROWS * COLUMNS * MAX_RANKS];

// Each rank has some columns of every row. Chunks straddle the ranks' borders.
static void write_dataset(hid_t group, enum layout layout, int step) {
    hsize_t shape[] = {ROWS, COLUMNS * ranks}, part[] = {ROWS, COLUMNS};
    hsize_t corner[] = {0, COLUMNS * rank}, chunk[] = {16, 333};
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE), transfer = H5Pcreate(H5P_DATASET_XFER);
    if (layout != CONTIGUOUS) H5Pset_fill_value(creation, H5T_NATIVE_INT, &(int){-1});
    if (layout >= CHUNKED) H5Pset_chunk(creation, 2, chunk);
    if (layout == COMPRESSED) H5Pset_deflate(creation, 1);
    if (layout == COMPRESSED || step % 2) H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
    for (int row = 0; row < ROWS; row++)
        for (int n = 0; n < COLUMNS; n++) mine[row][n] = step + (row * ranks + rank) * COLUMNS + n;

    hid_t space = H5Screate_simple(2, shape, NULL), memory = H5Screate_simple(2, part, NULL);
    hid_t set =
        H5Dcreate2(group, names[layout], H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, corner, NULL, part, NULL);
    CHECK(H5Dwrite(set, H5T_NATIVE_INT, memory, space, transfer, mine) >= 0);
    CHECK(H5Dclose(set) >= 0);
}

static void check_dataset(hid_t group, enum layout layout, int step) {
    hid_t set = H5Dopen2(group, names[layout], H5P_DEFAULT);
    CHECK(H5Dread(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, whole) >= 0);
    for (int n = 0; n < ROWS * COLUMNS * ranks; n++) CHECK(whole[n] == step + n);
    H5Dclose(set);
}

int main(int count, char **words) {
    start_mpi();
    CHECK(count == 2 && ranks <= MAX_RANKS);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);

    hid_t file = H5Fcreate(words[1], H5F_ACC_TRUNC, H5P_DEFAULT, access);
    for (int step = 0; step < STEPS; step++) {
        hid_t group = H5Gcreate2(file, (char[]){'0' + step, 0}, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
        for (int layout = 0; layout < LAYOUTS; layout++) write_dataset(group, layout, step);
        H5Gclose(group);
        if (step == 1) CHECK(H5Fflush(file, H5F_SCOPE_GLOBAL) >= 0);
    }
    CHECK(H5Fclose(file) >= 0);

    file = H5Fopen(words[1], H5F_ACC_RDONLY, access);
    for (int step = 0; step < STEPS; step++) {
        hid_t group = H5Gopen2(file, (char[]){'0' + step, 0}, H5P_DEFAULT);
        for (int layout = 0; layout < LAYOUTS; layout++) check_dataset(group, layout, step);
        H5Gclose(group);
    }
    CHECK(H5Fclose(file) >= 0);
    return MPI_Finalize();
}
