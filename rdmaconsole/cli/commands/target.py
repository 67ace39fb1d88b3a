"""The `target` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rdmaconsole.cli.commands.inventory import listing
from rdmaconsole.cli.connect_flags import KEY_FILE, read_key
from rdmaconsole.cli.options import Options, dry_run_option, fleet_options, force_option
from rdmaconsole.cli.persist_flag import persist_option

if TYPE_CHECKING:
    from rdmaconsole.fleet import Host
    from rdmaconsole.model.plan import Plan

target = click.Group("target", help="Show and change nvmet targets.")
target.add_command(listing("show", "exports", "Subsystems, with their ports, disks and hosts.", "No subsystems."))
_nqn_option = click.option("-n", "--nqn", required=True, metavar="NQN", help="The subsystem.")


@target.command()
@_nqn_option
@click.option(
    "-a", "--traddr", "addresses", multiple=True, required=True, metavar="IP", help="Listen here; repeatable."
)
@click.option("-s", "--trsvcid", default="4420", metavar="PORT", help="4420 by default.")
@click.option("-t", "--transport", type=click.Choice(["rdma"], case_sensitive=False), expose_value=False)
@click.option("--device", "devices", multiple=True, required=True, metavar="PATH", help="A disk or file; repeatable.")
@click.option("--allow", multiple=True, metavar="HOSTNQN", help="A host that may connect; repeatable.")
@click.option("--allow-any", is_flag=True, help="Let every host connect.")
@click.option("--secret-file", type=KEY_FILE, help="A file with the key that the allowed hosts must show.")
@click.option("--ctrl-secret-file", type=KEY_FILE, help="One with the key that the target shows them.")
@persist_option
@force_option
@dry_run_option
@fleet_options
def create(
    options: Options,
    secret_file: Path | None,
    ctrl_secret_file: Path | None,
    persist: bool,
    force: bool,
    dry_run: bool,
    **given: Any,
) -> None:
    """Export a disk or a file. It adds to what is there, and reuses a port that matches."""
    from rdmaconsole.change import exports
    from rdmaconsole.cli.changes import change_each
    from rdmaconsole.persist.changes import plan_create

    secret, ctrl_secret = (read_key(path) if path else None for path in (secret_file, ctrl_secret_file))
    request = exports.clean(exports.ExportRequest(secret=secret, ctrl_secret=ctrl_secret, **given))

    async def plan(host: "Host") -> "Plan":
        return await plan_create(host, request, force=force, persist=persist)

    change_each(options, plan, force=force, dry_run=dry_run)


@target.command()
@_nqn_option
@persist_option
@force_option
@dry_run_option
@fleet_options
def delete(options: Options, nqn: str, persist: bool, force: bool, dry_run: bool) -> None:
    """Delete a subsystem, and the ports and host entries that only it used. Its data stays.

    Name the initiators in -H too, and their connections are ruled out or named.
    """
    from rdmaconsole import validate
    from rdmaconsole.cli.changes import change_each
    from rdmaconsole.persist.changes import plan_delete

    nqn = validate.nqn(nqn)
    change_each(
        options, lambda host: plan_delete(host, nqn, persist=persist), f"Delete {nqn}?", force=force, dry_run=dry_run
    )


@target.command()
@fleet_options
def export(options: Options) -> None:
    """Print one host's target as nvmetcli's JSON."""
    from rdmaconsole.cli.applying import export_one_target

    export_one_target(options)


COMMANDS = [target]
