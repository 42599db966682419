/* A child of vfork makes the process's first write. The parent is killed after its own. */
#include "cases.h"

int main(void)
{
	if (!vfork())
		_exit(write(creat("child", 0644), noise, LARGE) != LARGE);
	wait(NULL);
	CHECK(write(STDOUT_FILENO, noise, LARGE) == LARGE);
	raise(SIGKILL);
}
