"""The `tabular` command. Each subcommand is the `command` of the module of its name."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from tabular import __version__
from tabular.cli.options import debug_option
from tabular.cli.process import without_teardown
from tabular.cli.terminal import explained, say
from tabular.errors import TabularWarning, suggestion

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = (
    "repl",
    "sql",
    "convert",
    "schema",
    "head",
    "describe",
    "plot",
    "check",
    "devices",
    "diff",
    "completion",
)
_OWN_OPTIONS = ("-h", "--help", "--version")


class _Commands(click.Group):
    """Imports only the command that runs, and turns what it raises into a message and a code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Arguments that name no command are those of the REPL."""
        first = next((word for word in args if word != "--debug"), None)
        is_ours = ctx.resilient_parsing if first is None else first in (*COMMANDS, *_OWN_OPTIONS)
        if is_ours:
            return super().parse_args(ctx, args)
        if first and first.isalpha() and not os.path.exists(first) and not ctx.resilient_parsing:
            ctx.fail(f"no file or command {first!r}{suggestion(first, COMMANDS)}")
        return super().parse_args(ctx, ["repl", *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        return super().shell_complete(ctx, incomplete) or [CompletionItem(incomplete, type="file")]

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting(ctx):
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result


@contextmanager
def _reporting(context: click.Context) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", TabularWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", "warning")
            yield
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except BrokenPipeError:
        # Whoever was reading has had enough. Python would complain of the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        context.exit(context.meta.get("verdict", 0))
    except (Exception, KeyboardInterrupt) as error:
        if context.meta.get("debug"):
            raise
        if isinstance(error, KeyboardInterrupt):
            say("interrupted")
            context.exit(130)
        say(f"error: {explained(error)}", "error")
        context.exit(1)


@click.group(
    cls=_Commands,
    subcommand_metavar="[FILE... | COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tabular", message="%(prog)s %(version)s")
@debug_option
def tabular() -> None:
    """Query, convert and inspect data files, with their types taken from the files themselves.

    With no command, it opens each FILE as a table in a REPL for SQL and Python.
    A FILE is a path, a glob, a folder, a URL, or - for standard input.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, and exit with 0, with 1 for bad data, or with 2 for a bad call."""
    if threading.current_thread() is threading.main_thread():
        # Leaving by an exception removes the temporary files.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if sys.platform == "win32":
        from tabular.cli.windows_console import prepare_streams

        prepare_streams()
    with without_teardown() if arguments is None else nullcontext():
        # On Windows click would expand globs, which name one source, and `%` and `$` inside SQL.
        tabular.main(arguments, prog_name="tabular", windows_expand_args=False)
