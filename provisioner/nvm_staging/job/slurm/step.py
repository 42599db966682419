"""As the user, before a task starts: waits for all nodes, then prints $NVM_STAGING_DIR."""

import contextlib
import os
import sys

from nvm_staging.errors import CannotStart, say
from nvm_staging.job import keeper, messages
from nvm_staging.job.slurm import state
from nvm_staging.job.slurm.state import State


def _await_mount(job: State) -> str:
    if job.failure:
        raise CannotStart(f"{os.uname().nodename}: {job.failure}")
    places = job.places
    keeper.await_area(places, job.start_timeout)
    # The verdict never changes: the plugin reads this link for later tasks, and starts no Python.
    with contextlib.suppress(OSError):
        os.symlink(places.mount_point, f"{places.home}/ready")
    return places.mount_point


def main(arguments: dict[str, str]) -> None:
    job = state.of_job(arguments["job"])
    speaks = arguments["rank"] == "0"
    if job is None:
        raise CannotStart(
            f"no prolog set up staging on {os.uname().nodename}; "
            "the site must set PrologFlags=Alloc, and slurmd's log may say more"
        )
    try:
        directory = _await_mount(job)
    except CannotStart as error:
        if speaks:
            say(messages.bypass(error, job.dir) if job.bypass else f"staging cannot start: {error}")
        if not job.bypass:
            sys.exit(error.exit_code)
        directory = job.dir
    sys.stdout.buffer.write(os.fsencode(directory))
