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
    from click.shell_completion import get_completion_class

    root, completer = click.get_current_context().find_root().command, get_completion_class(shell)
    assert completer
    script = completer(root, {}, "rdmaconsole", "_RDMACONSOLE_COMPLETE").source()
    # Click's script for fish would cut a list of hosts at its first comma.
    click.echo(script.replace('string split ","', 'string split --max 1 ","'))


COMMANDS = [completion]
