/*
 * Writes one file as a checkpoint is written, and prints the seconds from open to close.
 *
 * usage: burst write|direct|verify FILE MIB
 *
 * `write` makes 1 MiB writes. `direct` makes 32 MiB O_DIRECT writes to preallocated space, which
 * is about the best that a disk can do. `verify` fails unless FILE is what `write` wrote.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

/* The source is larger than the processor's caches, like an application's state. */
enum { SOURCE_MIB = 512, DIRECT_MIB = 32 };

static char *source;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void fill_source(size_t mib)
{
    size_t bytes = (mib < SOURCE_MIB ? mib : SOURCE_MIB) * MIB;
    uint64_t *words = aligned_alloc(MIB, bytes), state = 1;

    if (!words)
        err(1, "cannot allocate the source");
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = state = state * 6364136223846793005u + 1442695040888963407u;
    source = (char *)words;
}

/* Blocks carry their number, so that none repeats when the source wraps around. */
static const char *block(size_t number)
{
    return memcpy(source + number % SOURCE_MIB * MIB, &number, sizeof number);
}

static void write_file(const char *path, size_t mib, int direct)
{
    size_t step = direct ? DIRECT_MIB : 1;
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | (direct ? O_DIRECT : 0), 0666);

    if (file < 0 || (direct && fallocate(file, 0, 0, mib * MIB)))
        err(1, "%s", path);
    for (size_t done = 0; done < mib; done += step) {
        ssize_t bytes = (mib - done < step ? mib - done : step) * MIB;

        if (write(file, block(done), bytes) != bytes)
            err(1, "%s: writing MiB %zu", path, done);
    }
    if (close(file))
        err(1, "%s: close", path);
}

static void verify_file(const char *path, size_t mib)
{
    static char found[MIB];
    FILE *file = fopen(path, "r");

    if (!file)
        err(1, "%s", path);
    for (size_t done = 0; done < mib; done++)
        if (fread(found, MIB, 1, file) != 1 || memcmp(found, block(done), MIB))
            errx(1, "%s: MiB %zu is wrong", path, done);
    if (fgetc(file) != EOF)
        errx(1, "%s is too long", path);
    fclose(file);
}

int main(int argc, char **argv)
{
    size_t mib = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;

    if (!mib)
        errx(2, "usage: burst write|direct|verify FILE MIB");
    fill_source(mib);

    double start = now();

    if (!strcmp(argv[1], "verify"))
        verify_file(argv[2], mib);
    else if (!strcmp(argv[1], "write") || !strcmp(argv[1], "direct"))
        write_file(argv[2], mib, !strcmp(argv[1], "direct"));
    else
        errx(2, "unknown mode %s", argv[1]);
    printf("%.6f\n", now() - start);
    return 0;
}
