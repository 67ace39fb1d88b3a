"""The `check` command."""

from typing import Any

import click

from rdmaconsole.cli.formats import format_option
from rdmaconsole.cli.options import Options, fleet_options


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--probe", is_flag=True, help="Also probe each distinct path. Without it no packet is sent.")
@click.option(
    "--probe-timeout",
    "deadline",
    type=click.FloatRange(1, 120),
    default=4,
    show_default=True,
    help="Seconds to wait for probes.",
)
@click.option("--interval", type=float, metavar="SECONDS", help="Also watch the error counters for this long.")
@click.option(
    "--fail-on",
    type=click.Choice(["error", "warning"], case_sensitive=False),
    default="error",
    show_default=True,
    help="The mildest finding that gives exit code 1.",
)
@click.option("--ignore", multiple=True, metavar="CAUSE", help="Leave out findings with this cause; may be repeated.")
@click.option("--matrix", "whole_matrix", is_flag=True, help="List the paths that passed too.")
@format_option
@fleet_options
def check(options: Options, **arguments: Any) -> None:
    """Find trouble in the whole fabric, against a fabric file if given. It changes nothing."""
    from rdmaconsole.cli import checking

    checking.check(options, **arguments)


COMMANDS = [check]
