"""`nvm-staging flush`."""

import os
from typing import Annotated

import typer

from nvm_staging.errors import BadInput, DrainFailed
from nvm_staging.job import discovery, keeper, messages
from nvm_staging.job.discovery import Found


def _relative(path: str, found: Found) -> str | None:
    """A file may be named below the mount, or by its place on the PFS."""
    for root in (found.places.mount_point, found.dir):
        relative = os.path.relpath(os.path.realpath(path), os.path.realpath(root))
        if relative.split("/")[0] != "..":
            return relative
    return None


def _flush(found: Found, paths: list[str]) -> None:
    relatives = []
    for path in paths:
        relative = _relative(path, found)
        if relative is None:
            raise BadInput(f"{path} is not staged; name a path below $NVM_STAGING_DIR")
        if not os.path.lexists(os.path.join(found.places.mount_point, relative)):
            raise BadInput(f"{path} does not exist; name a file or directory that does, or none")
        relatives.append(relative)
    encoded = [] if "." in relatives else [list(os.fsencode(each)) for each in relatives]
    try:
        reply = keeper.ask(
            found.places, "flush", paths=encoded, tick=messages.Progress(found.places)
        )
    except keeper.NoAnswer as error:
        raise DrainFailed(str(error)) from None
    if not reply["ok"]:
        raise DrainFailed(f"the flush to {found.dir} failed: {reply['error']}")


def flush(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Files or trees. Default: everything."),
    ] = None,
) -> None:
    """Return when staged files are on the PFS."""
    paths = paths or []
    mount = os.environ.get("NVM_STAGING_DIR")
    areas = [found for found in discovery.running() if found.places.mount_point]
    if mount:
        candidates = [found for found in areas if found.places.mount_point == mount]
    else:
        candidates = [found for found in areas if not paths or _relative(paths[0], found)]
    for found in candidates:
        _flush(found, paths)
    if candidates:
        return
    if not mount or not os.path.isdir(mount):
        raise BadInput("no staging area is running here; call flush inside a staged job or 'run'")
    # The job bypassed staging: its files are on the PFS already, and need only be synced.
    os.execvp("sync", ["sync", "--file-system", "--", *(paths or [mount])])
