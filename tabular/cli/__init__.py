"""The `tabular` command. Each subcommand is the `command` of the module of its name."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from tabular import __version__
from tabular.cli.options import debug_option
from tabular.cli.terminal import say
from tabular.errors import TabularError, TabularWarning

COMMANDS = ("sql", "convert", "schema", "head", "check")
# The library's advice, in the words of the command line.
_SPELLINGS = {
    "lossy=True": "--lossy",
    'on_error="skip"': "--skip-bad",
    "allow_external=True": "--allow-external",
    "raw=True": "--raw",
}


class _Commands(click.Group):
    """Imports only the command that runs, and turns what it raises into a message and a code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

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
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            yield
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except BrokenPipeError:
        # Whoever was reading has had enough. Python would complain of the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        context.exit(0)
    except (Exception, KeyboardInterrupt) as error:
        if context.meta.get("debug"):
            raise
        say(_message(error))
        context.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _message(error: BaseException) -> str:
    match error:
        case TabularError() | OSError():
            message = str(error)
            for argument, option in _SPELLINGS.items():
                message = message.replace(argument, option)
            return f"error: {message}"
        case KeyboardInterrupt():
            return "interrupted"
        case MemoryError():
            return "error: out of memory"
    return f"error: a fault in tabular: {error!r}\nRun it again with --debug to see where."


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tabular", message="%(prog)s %(version)s")
@debug_option
def tabular() -> None:
    """Query, convert and inspect data files, with their types taken from the files themselves.

    A FILE is a path, a glob, a folder, a URL, or - for standard input.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, and exit with 0, with 1 for bad data, or with 2 for a bad call."""
    if threading.current_thread() is threading.main_thread():
        # Leaving by an exception removes the temporary files.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    tabular.main(arguments, prog_name="tabular")
