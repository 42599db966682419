"""Options that several commands share."""

from typing import Annotated

import typer

from nvm_staging.policy.site import DEFAULT_PATH

Config = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        envvar="NVM_STAGING_CONFIG",
        help=f"The site's file. Default: {DEFAULT_PATH}, if there is one.",
    ),
]
SsdDirs = Annotated[
    list[str] | None,
    typer.Option("--ssd-dir", metavar="DIR", help="A directory on an SSD; may be repeated."),
]
Job = Annotated[
    str | None, typer.Argument(metavar="[JOB]", help="A job's id, or the name of an area.")
]
