"""Shell completion."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(shell: str) -> None:
    """Print the script that completes commands, options and hosts.

    \b
    bash, zsh:  eval "$(rdmaconsole completion bash)"
    fish:       rdmaconsole completion fish | source
    """
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "rdmaconsole", "_RDMACONSOLE_COMPLETE", f"{shell}_source")


COMMANDS = [completion]
