/* HDF5 and NetCDF order one rank's write and another's read or write by a barrier alone, and on a
 * FUSE mount MPI libraries neither lock nor sync for them. So a descriptor that an MPI library has
 * opened for writing catches up with the other nodes before each read and after each write. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "intercept.h"

static atomic_bool of_mpi[REMEMBERED];
static char mount_point[256];

/* Now, since the program may change its environment. */
__attribute__((constructor)) static void find_mount_point(void)
{
	const char *dir = getenv("NVM_STAGING_DIR");
	if (dir && strlen(dir) < sizeof mount_point)
		strcpy(mount_point, dir);
}

/* 0 unless it is a device without a disk, as FUSE's are. */
static uint32_t device_of(int fd, const char *path)
{
	struct statx status;
	if (KERNEL(statx, fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return 0;
	return status.stx_dev_major ? 0 : status.stx_dev_minor;
}

/* Not by the board, which a node without buffers lacks. */
static bool is_on_mount(int fd)
{
	static _Atomic uint32_t mount;
	uint32_t device = mount_point[0] ? device_of(fd, "") : 0;
	if (device && !mount)
		mount = device_of(AT_FDCWD, mount_point);
	return device && device == mount;
}

/* MPICH's family is libmpi*, and so is Open MPI, but for its plugins. */
static bool is_in_mpi(void *code)
{
	static void *_Atomic other;
	Dl_info found;
	if (code == other || !dladdr(code, &found) || !found.dli_fname)
		return false;
	const char *name = basename(found.dli_fname);
	if (!strncmp(name, "libmpi", 6) || !strncmp(name, "mca_", 4))
		return true;
	other = code;
	return false;
}

static void note_opening(int fd, int flags, void *caller)
{
	int saved = errno;
	forget_mpi_io(fd);
	if ((unsigned)fd < REMEMBERED && (flags & O_ACCMODE) != O_RDONLY && is_on_mount(fd) &&
	    is_in_mpi(caller))
		of_mpi[fd] = true;
	errno = saved;
}

void forget_mpi_io(int fd)
{
	if ((unsigned)fd < REMEMBERED && of_mpi[fd])
		of_mpi[fd] = false;
}

/* The mount declines if the area has no other node. It reports a failed commit at the close. */
void catch_up_mpi_io(int fd)
{
	if ((unsigned)fd >= REMEMBERED || !of_mpi[fd])
		return;
	int saved = errno;
	if (!is_on_mount(fd) || (KERNEL(ioctl, fd, CATCH_UP, NULL) < 0 && errno == ENOTTY))
		of_mpi[fd] = false;
	errno = saved;
}

/* Allocators open files while symbols cannot be looked up yet. */
#define OPENS(name)                                                                    \
	HIDES(name)                                                                    \
	EXPORT int name(const char *path, int flags, ...)                              \
	{                                                                              \
		va_list rest;                                                          \
		va_start(rest, flags);                                                 \
		bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;    \
		mode_t mode = creates ? va_arg(rest, mode_t) : 0;                      \
		va_end(rest);                                                          \
		int fd = next_##name ? next_##name(path, flags, mode) :                \
				       KERNEL(openat, AT_FDCWD, path, flags, mode);    \
		note_opening(fd, flags, __builtin_return_address(0));                  \
		return fd;                                                             \
	}

OPENS(open)
OPENS(open64)
