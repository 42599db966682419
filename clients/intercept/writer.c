/* Copies a write into the lane's piece of a segment, and logs where it belongs. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "intercept.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#define PAUSE_WHEN_FULL 4
#define PAUSE_WITHOUT_LOG 4096

/* Only the kernel can raise SIGXFSZ as programs expect. */
static bool sizes_are_limited(void)
{
	struct rlimit limit;
	return KERNEL(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0 || limit.rlim_cur != RLIM_INFINITY;
}

static bool get_piece(struct lane *lane, int fd, size_t length)
{
	struct piece piece = {.log = lane->log_index, .length = length};
	lane->left = 0;
	if (sizes_are_limited() || KERNEL(ioctl, fd, GRANT_PIECE, &piece) < 0 || !piece.length ||
	    !map_slot(&lane->writing, piece.slot, true)) {
		lane->pause = PAUSE_WHEN_FULL;
		return false;
	}
	lane->next = lane->writing.base + piece.at;
	lane->left = piece.length;
	size_t into_page = piece.at % getpagesize();
	KERNEL(madvise, lane->next - into_page, lane->left + into_page, MADV_POPULATE_WRITE);
	return true;
}

/* The mount may take back an idle piece, but not a busy one. A new piece comes busy. */
bool hold_room(struct lane *lane, const struct file *file, size_t length)
{
	if (lane->pause) {
		lane->pause--;
		return false;
	}
	if (!lane->log && !owns_lanes())
		return false;
	if (!lane->log && (has_ring() || !(lane->log = claim_log(file->fd, &lane->log_index)))) {
		lane->pause = PAUSE_WITHOUT_LOG;
		return false;
	}
	bool scratch = file->inode & SCRATCH_INODE;
	if (lane->scratch != scratch)
		lane->left = 0;
	lane->scratch = scratch;
	uint64_t idle = PIECE_IDLE;
	if (lane->left && atomic_compare_exchange_strong(&lane->log->state, &idle, PIECE_BUSY))
		return true;
	if (get_piece(lane, file->fd, length))
		return true;
	release_room(lane);
	return false;
}

void release_room(struct lane *lane)
{
	atomic_store_explicit(&lane->log->state, PIECE_IDLE, memory_order_release);
}

static bool log_has_room(const struct log *log)
{
	return log->written - log->read < LOG_RECORDS;
}

/* False if the mount withdrew its permit meanwhile, and so may have missed the record. */
static bool publish(struct log *log, const struct file *file, uint64_t offset, uint64_t length)
{
	uint64_t index = log->written;
	log->records[index % LOG_RECORDS] = (struct record){board()->order++, file->inode, offset, length};
	log->written = index + 1;
	if (file->permit->view)
		file->permit->view = 0;
	return permits(file, MAY_WRITE);
}

size_t divert_write(struct lane *lane, const struct file *file, const struct iovec *parts,
		    uint64_t offset, size_t length)
{
	size_t done = 0, in_part = 0;
	note_diverted_write(file->fd);
	while (done < length) {
		if (!lane->left && !get_piece(lane, file->fd, length - done))
			break;
		if (!log_has_room(lane->log) &&
		    (KERNEL(ioctl, file->fd, READ_LOGS, NULL) < 0 || !log_has_room(lane->log)))
			break;
		size_t wanted = MIN(length - done, lane->left);
		for (size_t copied = 0; copied < wanted;) {
			size_t step = MIN(parts->iov_len - in_part, wanted - copied);
			if (step)
				copy_to_buffer(lane->next + copied, (char *)parts->iov_base + in_part, step);
			copied += step;
			if ((in_part += step) == parts->iov_len)
				parts++, in_part = 0;
		}
		lane->next += wanted;
		lane->left -= wanted;
		if (!publish(lane->log, file, offset + done, wanted))
			break;
		done += wanted;
	}
	return done;
}
