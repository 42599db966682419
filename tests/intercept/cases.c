/* usage: cases NAME; runs in the current directory. */
#include "cases.h"

#include <printf.h>

static char back[4 << 20];

static int create(const char *name)
{
	int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
	CHECK(fd >= 0);
	return fd;
}

static void put(int fd, int which)
{
	CHECK(write(fd, noise + which, LARGE) == LARGE);
}

static void await(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void duplicates(void)
{
	int a = create("a"), b = create("b"), copy = dup(a);
	put(a, 1), put(copy, 2), put(a, 3);
	dup2(b, a);
	put(a, 4), put(copy, 5), put(b, 6);
	SHOW(lseek(a, 0, SEEK_CUR)), SHOW(lseek(copy, 0, SEEK_CUR));
}

/* The descriptor changes its file, its file system and its mode, all unseen by the library. */
static void reuse(void)
{
	int fd = create("a"), ends[2];
	put(fd, 0), put(fd, 1), put(fd, 1), syscall(SYS_close, fd);
	CHECK(create("b") == fd);
	put(fd, 2), put(fd, 2), syscall(SYS_dup3, open("a", O_RDWR), fd, 0);
	put(fd, 4), put(fd, 5), syscall(SYS_close, fd);
	CHECK(memfd_create("other", 0) == fd);
	put(fd, 3), SHOW(size_of(fd)), syscall(SYS_close, fd);
	CHECK(open("a", O_RDONLY) == fd && open("a", O_RDWR) >= 0);
	SHOW(write(fd, noise, LARGE)), syscall(SYS_close, fd);
	CHECK(open("a", O_WRONLY) == fd);
	SHOW(read(fd, back, LARGE)), syscall(SYS_close, fd);
	CHECK(open("a", O_PATH) == fd);
	SHOW(pread(fd, back, LARGE, 0)), syscall(SYS_close, fd);
	SHOW(write(fd, noise, LARGE));
	CHECK(pipe(ends) == 0);
	SHOW(write(ends[1], "x", 1)), SHOW(read(ends[0], back, LARGE));
}

static void reuse_by_readers(void)
{
	static const char *const names[] = {"small", "large", "other", "larger"};
	for (int index = 0; index < 4; index++) {
		int fd = create(names[index]);
		for (int part = 0; part < (index % 2 ? 6 : 3); part++)
			put(fd, index + part);
		close(fd);
	}
	for (int turn = 0; turn < 8; turn++) {
		/* Another descriptor keeps the file open, and so keeps its permit. */
		int fd = open(names[turn % 4], O_RDONLY), spare = fcntl(fd, F_DUPFD, 20);
		for (int part = 0; part < 2; part++)
			SHOW(digest(back, read(fd, back, LARGE)));
		CHECK(spare >= 0 && syscall(SYS_close, fd) == 0);
	}
}

static void forks(void)
{
	int fd = create("a");
	for (int round = 0; round < 6; round++) {
		put(fd, round);
		pid_t child = round % 2 ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
		if (!child)
			put(fd, 100 + round), _exit(0);
		await(child);
	}
}

/* The child shares the library's memory, but not the descriptors, and keeps its own open. */
static void vforks(void)
{
	int a = create("a"), b = create("b"), input[2];
	CHECK(pipe2(input, O_CLOEXEC) == 0);
	for (volatile int round = 0; round < 4; round++) {
		if (!vfork()) {
			dup2(input[0], 0), dup2(b, a), put(a, round), put(a, 10 + round);
			if (round % 2)
				close(b);
			execlp("cat", "cat", NULL), _exit(1);
		}
		put(a, 20 + round), put(a, 30 + round);
		SHOW(digest(back, pread(a, back, sizeof back, 0))), SHOW(size_of(b));
	}
	close(input[1]);
	while (wait(NULL) > 0)
		;
}

static void closed_descriptors(void)
{
	int fd = create("a");
	put(fd, 1);
	for (int other = fd + 1; other < 1024; other++)
		CHECK(close(other) < 0);
	put(fd, 2);
}

enum { WORKERS = 6, BLOCK = 3001, BLOCKS = 2000 };
static int common;

static void write_block(int fd, int letter)
{
	char block[BLOCK];
	CHECK(write(fd, memset(block, letter, BLOCK), BLOCK) == BLOCK);
}

static void *write_blocks(void *letter)
{
	for (int block = 0; block < BLOCKS; block++)
		write_block(common, (long)letter);
	return NULL;
}

/* Their order differs from run to run, but each must be there, and whole. */
static void count_blocks(const char *name, long counts[256])
{
	int fd = open(name, O_RDONLY);
	for (ssize_t got; (got = read(fd, back, BLOCK)); counts[(unsigned char)back[0]]++)
		CHECK(got == BLOCK && !memcmp(back, back + 1, BLOCK - 1));
	unlink(name);
}

static void show_blocks(void)
{
	long counts[256] = {0};
	count_blocks("a", counts);
	for (int letter = 0; letter <= WORKERS; letter++)
		SHOW(counts[letter]);
}

static void threads(void)
{
	pthread_t workers[WORKERS];
	common = create("a");
	for (long index = 0; index < WORKERS; index++)
		pthread_create(&workers[index], NULL, write_blocks, (void *)(index + 1));
	for (int index = 0; index < WORKERS; index++)
		pthread_join(workers[index], NULL);
	show_blocks();
}

static void processes(void)
{
	pid_t workers[WORKERS];
	common = create("a");
	for (long index = 0; index < WORKERS; index++)
		if (!(workers[index] = fork()))
			write_blocks((void *)(index + 1)), _exit(0);
	for (int index = 0; index < WORKERS; index++)
		await(workers[index]);
	show_blocks();
}

static void *write_for_ever(void *unused)
{
	while (pwrite(common, noise, LARGE, 0) == LARGE)
		;
	return unused;
}

static void cancellation(void)
{
	pthread_t worker;
	void *result;
	put(common = create("a"), 0);
	pthread_create(&worker, NULL, write_for_ever, NULL);
	usleep(20000);
	pthread_cancel(worker), pthread_join(worker, &result);
	SHOW(result == PTHREAD_CANCELED);
	put(common, 1);
}

static volatile sig_atomic_t handled;

static void on_alarm(int number)
{
	(void)number;
	write_block(common, 2);
	handled++;
}

static void signals(void)
{
	long counts[256] = {0}, own = 0;
	common = create("a");
	signal(SIGALRM, on_alarm);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
	for (; handled < 100 && own < 30000; own++)
		write_block(common, 1);
	signal(SIGALRM, SIG_IGN);
	count_blocks("a", counts);
	SHOW(counts[1] - own), SHOW(counts[2] - handled), SHOW(counts[0]);
}

static void appends(void)
{
	int fd = create("a"), tail = open("a", O_WRONLY | O_APPEND);
	put(fd, 1), put(fd, 2), put(tail, 3);
	SHOW(lseek(tail, 0, SEEK_CUR));
	put(fd, 4), put(fd, 5);
	fcntl(fd, F_SETFL, O_APPEND), lseek(fd, 0, SEEK_SET), put(fd, 6);
	SHOW(lseek(fd, 0, SEEK_CUR)), SHOW(lseek(tail, 0, SEEK_END));
}

static char *map_by(int fd, size_t length, int raw)
{
	int access = PROT_READ | PROT_WRITE;
	char *bytes = raw ? (char *)syscall(SYS_mmap, 0L, length, access, MAP_SHARED, fd, 0L)
			  : mmap(NULL, length, access, MAP_SHARED, fd, 0);
	CHECK(bytes != MAP_FAILED);
	return bytes;
}

static void mapped(int raw)
{
	int fd = create("a");
	put(fd, 1), put(fd, 2);
	if (raw)
		size_of(fd);
	char *bytes = map_by(fd, 3 * LARGE, raw);
	SHOW(digest(bytes, 2 * LARGE));
	CHECK(pwrite(fd, noise + 3, LARGE, 100) == LARGE);
	put(fd, 4);
	SHOW(digest(bytes, 3 * LARGE));
	memset(bytes + 5000, 7, 9000);
	SHOW(digest(back, pread(fd, back, sizeof back, 0)));
	munmap(bytes, 3 * LARGE);
}

static void mappings(void)
{
	mapped(0);
}

static void unseen_mappings(void)
{
	mapped(1);
}

static void copies(void)
{
	int fd = create("a"), ends[2];
	put(fd, 1), put(fd, 2);
	SHOW(sendfile(create("b"), fd, &(off_t){5}, 2 * LARGE));
	put(fd, 3);
	off_t at = 0;
	for (int to = create("c"); copy_file_range(fd, &at, to, NULL, 4 * LARGE, 0) > 0;)
		;
	SHOW(at);
	put(fd, 4);
	CHECK(pipe(ends) == 0);
	SHOW(splice(fd, &(off_t){3 * LARGE}, ends[1], NULL, 4096, 0));
	SHOW(digest(back, read(ends[0], back, 4096)));
}

/* Run as a static program: maps what it inherited, with no question about its size, and adds to it. */
static void heir(void)
{
	long size = lseek(9, 0, SEEK_CUR);
	SHOW(digest(map_by(9, size, 1), size));
	put(9, 7);
}

static void static_programs(void)
{
	char *words[] = {"static-cases", "heir", NULL};
	pid_t child;
	for (int way = 0; way < 4; way++) {
		dup2(create((char[]){'a' + way, 0}), 9);
		put(9, 1), put(9, 2);
		if (way == 0)
			CHECK(system("exec static-cases heir") == 0);
		else if (way == 1)
			CHECK(posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0), await(child);
		else if (way == 2 && (child = fork()))
			await(child);
		else
			execvp(words[0], words), exit(1);
		put(9, 3);
	}
}

static void bad_arguments(void)
{
	int fd = create("a");
	struct iovec parts[] = {{noise, LARGE}, {NULL, 0}, {noise, 1}};
	char *volatile nowhere = NULL;
	volatile int negative = -1;
	put(fd, 1);
	errno = EDOM;
	CHECK(write(fd, noise, LARGE) == LARGE && errno == EDOM);
	SHOW(write(fd, noise, 0)), SHOW(write(fd, nowhere, LARGE)), SHOW(write(-1, noise, LARGE));
	SHOW(pwrite(fd, noise, LARGE, -1)), SHOW(pread(fd, back, LARGE, -1));
	SHOW(pwrite(fd, noise, LARGE, INT64_MAX - 5)), SHOW(pread(fd, back, LARGE, 1L << 50));
	SHOW(writev(fd, parts, negative)), SHOW(writev(fd, parts, 3));
	SHOW(pwritev2(fd, parts, 3, -1, 0)), SHOW(lseek(fd, 0, SEEK_CUR));
}

static int print_noise(FILE *stream, const struct printf_info *info, const void *const *values)
{
	(void)info, (void)values;
	return fwrite(noise, 1, LARGE, stream);
}

static int takes_nothing(const struct printf_info *info, size_t count, int *types, int *sizes)
{
	(void)info, (void)count, (void)types, (void)sizes;
	return 0;
}

/* glibc looks at no stream for an empty write, and gives printf's handlers one without a lock. */
static void odd_streams(void)
{
	FILE *volatile none = NULL;
	volatile size_t nothing = 0;
	const char *volatile format = "%W%s";
	SHOW(fwrite(noise, 1, nothing, none));
	register_printf_specifier('W', print_noise, takes_nothing);
	SHOW(snprintf(back, sizeof back, format, ""));
	SHOW(dprintf(create("a"), format, ""));
}

static void size_limit(void)
{
	int fd = create("a");
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGE + 100, LARGE + 100});
	for (int call = 0; call < 3; call++)
		SHOW(write(fd, noise, LARGE));
}

static void no_descriptors_left(void)
{
	int fd = create("a");
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){fd + 1, fd + 1});
	put(fd, 1), put(fd, 2);
	SHOW(digest(back, pread(fd, back, sizeof back, 0)));
}

static void more_than_the_tiers(void)
{
	int fd = create("a");
	for (int round = 0; round < 12; round++)
		SHOW(write(fd, noise + round, sizeof noise - round));
	lseek(fd, 0, SEEK_SET);
	for (long got; (got = read(fd, back, sizeof back - 1)) > 0;)
		SHOW(digest(back, got));
}

static void times(void)
{
	struct stat status;
	int fd = create("a");
	put(fd, 1), put(fd, 2);
	futimens(fd, (struct timespec[]){{1000, 0}, {2000, 0}});
	close(fd), stat("a", &status), SHOW(status.st_mtime);
	put(fd = open("a", O_WRONLY), 3);
	stat("a", &status), SHOW(status.st_mtime > 2000);
}

int main(int count, char **words)
{
#define CASE(name) {#name, name}
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		CASE(duplicates), CASE(reuse), CASE(reuse_by_readers),
		CASE(forks), CASE(closed_descriptors), CASE(threads),
		CASE(processes), CASE(cancellation), CASE(signals), CASE(appends), CASE(mappings),
		CASE(unseen_mappings), CASE(copies), CASE(heir), CASE(static_programs),
		CASE(bad_arguments), CASE(size_limit), CASE(no_descriptors_left),
		CASE(more_than_the_tiers), CASE(times), CASE(odd_streams), CASE(vforks),
	};
	make_noise();
	for (size_t index = 0; count == 2 && index < sizeof cases / sizeof *cases; index++)
		if (!strcmp(words[1], cases[index].name))
			return cases[index].run(), 0;
	errx(2, "no such case");
}
