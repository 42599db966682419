/* The kernel ends an asynchronous read at its own idea of the file's size, without asking the
 * mount, and diverted writes leave that behind. */
#include <fcntl.h>
#include <linux/aio_abi.h>

#include "intercept.h"

EXPORT int io_submit(aio_context_t context, long count, struct iocb **requests);
HIDES(io_submit)
EXPORT int io_submit(aio_context_t context, long count, struct iocb **requests)
{
	for (long index = 0; requests && index < count && requests[index]; index++) {
		int kind = requests[index]->aio_lio_opcode;
		if (kind == IOCB_CMD_PREAD || kind == IOCB_CMD_PREADV)
			refresh_size(requests[index]->aio_fildes);
	}
	if (next_io_submit)
		return next_io_submit(context, count, requests);
	/* A libaio that came by dlopen is out of reach. This is all that it does. */
	int saved = errno, submitted = KERNEL(io_submit, context, count, requests);
	submitted = submitted < 0 ? -errno : submitted;
	errno = saved;
	return submitted;
}

/* Requests reach a ring through no call that could be caught, but the ring itself is mapped. */
bool has_ring(void)
{
	static const char name[] = "[io_uring]";
	char text[1024];
	const char *wanted = name;
	int fd = KERNEL(openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	for (long length; *wanted && (length = KERNEL(read, fd, text, sizeof text)) > 0;)
		for (long at = 0; *wanted && at < length; at++)
			wanted = text[at] == *wanted ? wanted + 1 : name;
	KERNEL(close, fd);
	return !*wanted;
}
