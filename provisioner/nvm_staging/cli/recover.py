"""`nvm-staging recover`."""

import os

import typer

from nvm_staging.cli.options import Config, Job, SsdDirs
from nvm_staging.errors import BadInput, StagingError, say
from nvm_staging.job import discovery, member, messages, recovery
from nvm_staging.policy import site


def recover(job: Job = None, ssd_dirs: SsdDirs = None, config: Config = None) -> None:
    """Finish the drain of your dead areas on this node."""
    rules = site.load(config or None)
    for path in ssd_dirs or ():
        if not os.path.isdir(path):
            raise BadInput(f"--ssd-dir={path} is not a directory; name the one that the job used")
    member.sweep()
    areas = discovery.with_data([*map(os.path.abspath, ssd_dirs or ()), *rules.ssd_dirs()])
    areas = [found for found in areas if job is None or found.belongs_to(job)]
    hint = "run this on the job's node, and name its SSD with --ssd-dir"
    if job and not areas:
        raise StagingError(f"found no data of {job} here; {hint}")
    if not areas:
        say(f"found nothing to recover here; if data was kept, {hint}")
    code = 0
    for found in areas:
        try:
            summary = recovery.recover(found, rules.redis_server)
        except StagingError as error:
            say(error)
            if job or not isinstance(error, recovery.StillRunning):
                code = error.exit_code
        else:
            messages.say_warnings(summary)
            say(f"area {found.area} is recovered to {found.dir}")
    raise typer.Exit(code)
