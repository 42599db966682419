/* When another node has moved a directory, this kernel moves its own record at the next lookup. A
 * rename between two directories holds the lock that this takes, and so fails with ESTALE. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "intercept.h"

static bool has_caught_up(int from_dir, const char *from, int to_dir, const char *to)
{
	struct statx status;
	if (errno != ESTALE)
		return false;
	KERNEL(statx, from_dir, from, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status);
	KERNEL(statx, to_dir, to, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status);
	return true;
}

#define RENAMES(name, parameters, arguments, ...)              \
	HIDES(name)                                            \
	EXPORT int name parameters                             \
	{                                                      \
		int result = NEXT(name) arguments;             \
		if (result < 0 && has_caught_up(__VA_ARGS__))  \
			result = NEXT(name) arguments;         \
		return result;                                 \
	}

RENAMES(rename, (const char *from, const char *to), (from, to), AT_FDCWD, from, AT_FDCWD, to)
RENAMES(renameat, (int from_dir, const char *from, int to_dir, const char *to),
	(from_dir, from, to_dir, to), from_dir, from, to_dir, to)
