/*
 * Heat spreads over a square plate, and the plate is checkpointed after every round.
 * It knows nothing of nvm-staging: it writes a temporary file, syncs it and renames it.
 *
 * usage: heat DIRECTORY
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { SIDE = 4096, ROUNDS = 3, STEPS_PER_ROUND = 100 };

typedef double row[SIDE];
static const size_t PLATE_BYTES = sizeof(row) * SIDE;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static row *new_plate(void)
{
    row *plate = malloc(PLATE_BYTES);

    if (!plate)
        err(1, "cannot allocate the plate");
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            plate[y][x] = 20 + (x ^ y) % 80;
    return plate;
}

static void step(row *restrict next, row *restrict plate)
{
    for (int y = 1; y < SIDE - 1; y++)
        for (int x = 1; x < SIDE - 1; x++)
            next[y][x] = (plate[y - 1][x] + plate[y + 1][x] + plate[y][x - 1] + plate[y][x + 1]) / 4;
}

static void checkpoint(row *plate)
{
    int file = open("plate.tmp", O_WRONLY | O_CREAT | O_TRUNC, 0666);

    if (file < 0)
        err(1, "cannot create plate.tmp");
    for (size_t done = 0; done < PLATE_BYTES;) {
        ssize_t written = write(file, (char *)plate + done, PLATE_BYTES - done);

        if (written < 0)
            err(1, "cannot write plate.tmp");
        done += written;
    }
    if (fsync(file) || close(file) || rename("plate.tmp", "plate"))
        err(1, "cannot save the plate");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: heat DIRECTORY");
    if (chdir(argv[1]))
        err(1, "%s", argv[1]);
    setlinebuf(stdout);

    row *plate = new_plate(), *spare = new_plate();
    double blocked = 0;

    for (int round = 1; round <= ROUNDS; round++) {
        double start = now();

        for (int steps = 0; steps < STEPS_PER_ROUND; steps += 2) {
            step(spare, plate);
            step(plate, spare);
        }
        double computed = now();

        checkpoint(plate);
        double saved = now();

        blocked += saved - computed;
        printf("round %d: computed for %.2f s, checkpointed %zu MiB in %.2f s\n", round,
               computed - start, PLATE_BYTES >> 20, saved - computed);
    }
    printf("blocked for %.2f s\n", blocked);
    return 0;
}
