"""`tabular completion`: the script that teaches a shell to complete this command."""

from __future__ import annotations

import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that sets up Tab completion in a shell.

    \b
    bash, zsh:  eval "$(tabular completion bash)"
    fish:       tabular completion fish | source
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(context.find_root().command, {}, "tabular", "_TABULAR_COMPLETE").source())
