"""`target drain`, `target resume` and `target resize`."""

from typing import Any

import click

from rdmaconsole.cli.commands.target import target
from rdmaconsole.cli.options import (
    Options,
    dry_run_option,
    fleet_options,
    force_option,
    stacked,
    transport_option,
)

_port_options = stacked(
    click.option("-a", "--traddr", required=True, metavar="IP", help="The port's address."),
    click.option("-s", "--trsvcid", default="4420", metavar="PORT", help="4420 by default."),
    transport_option,
)


@target.command()
@_port_options
@force_option
@dry_run_option
@fleet_options
def drain(options: Options, **how: Any) -> None:
    """Take a port out of service, once its I/O has moved to other paths.

    Name the target and every initiator on the port in -H: each must be seen to have another usable path.
    """
    from rdmaconsole.cli.changes import change
    from rdmaconsole.operations import maintenance

    change(options, maintenance.target_drain, **how)


@target.command()
@_port_options
@click.option("--force", is_flag=True, help="Forget the subsystems and paths that cannot be restored now.")
@dry_run_option
@fleet_options
def resume(options: Options, **how: Any) -> None:
    """Put a drained port back, and reconnect the paths of the initiators in -H."""
    from rdmaconsole.cli.changes import change
    from rdmaconsole.operations import maintenance

    change(options, maintenance.target_resume, **how)


@target.command()
@click.option("-n", "--nqn", required=True, metavar="NQN", help="The subsystem.")
@click.option("--force", is_flag=True, help="Go on although a device has shrunk.")
@dry_run_option
@fleet_options
def resize(options: Options, **how: Any) -> None:
    """Pick up grown backing devices, and confirm the new size on the initiators in -H."""
    from rdmaconsole.cli.changes import change
    from rdmaconsole.operations import maintenance

    change(options, maintenance.target_resize, **how)


COMMANDS: list[click.Command] = []
