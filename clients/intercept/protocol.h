/* What the library shares with the node's mount. docs/fast-path.md explains it, and
 * staging-daemons/src/mount/fast/protocol.rs is the other side. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <sys/ioctl.h>

#define BOARD_FORMAT 0x31306472626d766eULL /* "nvmbrd01" */
#define PERMITS 16384
#define LOGS 512
#define LOG_BYTES 65536
#define LOG_RECORDS 2044
#define FIRST_LOG (512 << 10)
#define VIEW_RUNS 84
#define OWNER_MASK 0x3fffffff
#define SCRATCH_INODE (1ULL << 48) /* Set in the number of every scratch file. */

enum { MAY_READ = 1, MAY_WRITE = 2, CLOSES_COUNTED = 4, RIGHTS_BITS = 3 };

struct permit {
	_Atomic uint64_t key; /* The inode, and below it the rights. */
	_Atomic uint64_t view; /* Names the views that are current; whoever writes clears it. */
};

struct board {
	uint64_t format;
	_Atomic uint32_t owner; /* A robust futex: the kernel clears it if the mount dies. */
	uint32_t minor; /* Of the mount's device, whose major number is 0. */
	_Atomic uint64_t closes; /* Rises before a close returns, if the permit says so. */
	_Alignas(64) _Atomic uint64_t order;
	_Alignas(4096) struct permit permits[PERMITS];
};

/* The bytes follow those of the record before, in the log's piece. */
struct record {
	uint64_t order, inode, offset, length;
};

enum { NO_PIECE, PIECE_IDLE, PIECE_BUSY };

struct log {
	_Atomic uint64_t state;
	_Atomic uint64_t written;
	_Alignas(64) _Atomic uint64_t read;
	_Alignas(64) struct record records[LOG_RECORDS];
};

/* A slot of a benefactor's buffers; `start` is its offset in their file. */
struct slot {
	uint32_t benefactor, size;
	uint64_t start;
};

struct piece {
	uint64_t log, length; /* Asked for; the answer's length may be 0. */
	struct slot slot;
	uint64_t at;
};

/* Good while the word at `guard` in the buffers' file names the segment. */
struct run {
	uint64_t offset, segment, guard;
	uint32_t length, at;
	struct slot slot;
};

/* Which of a file's bytes from `offset` to `end` are in this node's DRAM. */
struct view {
	uint64_t offset, end, size, name, count;
	struct run runs[VIEW_RUNS];
};

#define ATTACH_LOG _IOW('N', 0xe0, uint64_t)
#define READ_LOGS _IO('N', 0xe1)
#define GRANT_PIECE _IOWR('N', 0xe2, struct piece)
#define VIEW_FILE _IOWR('N', 0xe3, struct view)
#define NOTE_MAPPING _IO('N', 0xe4)
#define CATCH_UP _IO('N', 0xef)

_Static_assert(sizeof(struct log) == LOG_BYTES, "a log is whole pages");
_Static_assert(sizeof(struct board) <= FIRST_LOG, "the logs follow the board");
