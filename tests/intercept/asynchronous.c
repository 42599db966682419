/* usage: asynchronous libaio|direct|ring; extends a file, and reads the new part asynchronously. */
#include "cases.h"

#include <dlfcn.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>

static _Alignas(4096) char block[LARGE];

static int written(int flags)
{
	int fd = open("a", O_RDWR | O_CREAT | flags, 0644);
	/* Not every file system has O_DIRECT. */
	if (fd < 0 && errno == EINVAL)
		fd = open("a", O_RDWR | O_CREAT, 0644);
	for (int part = 0; part < 8; part++)
		CHECK(write(fd, memcpy(block, noise + part, LARGE), LARGE) == LARGE);
	memset(block, 0, LARGE);
	return fd;
}

static int submit_unseen(aio_context_t context, long count, struct iocb **requests)
{
	return syscall(SYS_io_submit, context, count, requests);
}

static long read_by_aio(int fd, __typeof__(&submit_unseen) submit)
{
	aio_context_t context = 0;
	struct io_event event;
	struct iocb request = {.aio_fildes = fd, .aio_buf = (uintptr_t)block, .aio_nbytes = LARGE,
			       .aio_offset = 7 * LARGE}, *requests = &request;
	CHECK(submit && syscall(SYS_io_setup, 1L, &context) == 0);
	SHOW(submit(0, 1, &requests));
	CHECK(submit(context, 1, &requests) == 1);
	CHECK(syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL) == 1);
	return event.res;
}

static char *map_ring(int ring, long part)
{
	return (char *)syscall(SYS_mmap, 0L, 4096L, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part);
}

static long write_and_read_by_ring(void)
{
	struct io_uring_params layout = {0};
	int ring = syscall(SYS_io_uring_setup, 1, &layout);
	if (ring < 0) /* The machine forbids it. */
		return -1;
	char *queues = map_ring(ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *request = (void *)map_ring(ring, IORING_OFF_SQES);
	*request = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = written(0),
					 .addr = (uintptr_t)block, .len = LARGE, .off = 7 * LARGE};
	*(unsigned *)(queues + layout.sq_off.tail) = 1;
	CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0L) == 1);
	return ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res;
}

int main(int count, char **words)
{
	CHECK(count == 2);
	make_noise();
	if (!strcmp(words[1], "libaio")) {
		CHECK(dlopen("libaio.so.1", RTLD_NOW | RTLD_GLOBAL) ||
		      dlopen("libaio.so.1t64", RTLD_NOW | RTLD_GLOBAL));
		SHOW(read_by_aio(written(0), dlsym(RTLD_DEFAULT, "io_submit")));
	} else if (!strcmp(words[1], "direct"))
		SHOW(read_by_aio(written(O_DIRECT), submit_unseen));
	else
		SHOW(write_and_read_by_ring());
	SHOW(digest(block, LARGE));
}
