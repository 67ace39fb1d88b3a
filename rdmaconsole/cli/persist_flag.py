"""The flag that every lasting change has."""

import click

persist_option = click.option(
    "--persist", is_flag=True, help="Change the boot files too, so that it survives a reboot."
)
