"""`nvm-staging run`."""

import inspect
import os
from typing import Annotated

import typer

from nvm_staging.cli.options import Config, SsdDirs
from nvm_staging.errors import BadInput
from nvm_staging.job import standalone, supervisor
from nvm_staging.policy import site
from nvm_staging.policy.contribution import parse_benefactors
from nvm_staging.policy.settings import NOT_BUILT, TABLE, parse_flags, parse_text


def _ssd_dir(path: str) -> str:
    try:
        return os.path.abspath(parse_text(path))
    except ValueError as error:
        raise BadInput(f"--ssd-dir={path} {error}") from None


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="The command and its arguments, after --."),
    ] = None,
    *,
    ssd_dirs: SsdDirs = None,
    benefactors: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Each node's benefactors, in place of --memory and --ssd: m:256M,s:1G,ms:256M+1G.",
        ),
    ] = None,
    config: Config = None,
    **options: str | None,
) -> None:
    """Run a command with staging, without the plugin or root.

    What COMMAND writes below $NVM_STAGING_DIR is on the PFS when this returns. The exit code is
    COMMAND's, or 75 if staging cannot start, or 74 if the drain fails.
    """
    flags = {name.replace("_", "-"): text for name, text in options.items() if text is not None}
    choices = parse_flags(flags, "--")
    if not command or not command[0]:
        raise BadInput("run needs a command; write: nvm-staging run [SETTINGS] -- COMMAND")
    rules = site.load(config or None)
    if ssd_dirs:
        rules = rules.with_ssd_dirs(tuple(dict.fromkeys(map(_ssd_dir, ssd_dirs))))
    if benefactors is not None and flags.keys() & set(site.TIERS):
        raise BadInput("--benefactors replaces --memory and --ssd; give one or the other")
    explicit = () if benefactors is None else parse_benefactors(benefactors, rules)
    supervisor.exit_like(standalone.run(command, rules, rules.resolve(choices), explicit))


def _signature() -> inspect.Signature:
    """Typer reads a command's options from its signature: put the table in place of **options."""
    declared = {key: typer.Option(metavar=s.metavar, help=s.help) for key, s in TABLE.items()}
    declared |= {key: typer.Option(hidden=True) for key in NOT_BUILT}
    settings = [
        inspect.Parameter(
            key.replace("-", "_"),
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, option],
        )
        for key, option in declared.items()
    ]
    command, *own, _ = inspect.signature(run).parameters.values()
    return inspect.Signature([command, *settings, *own])


run.__signature__ = _signature()  # type: ignore[attr-defined]
