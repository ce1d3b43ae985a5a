"""`tabular [FILE...]`: SQL and Python over files, at a prompt or from a script."""

from __future__ import annotations

import sys

import click

from tabular.cli.options import PATH, ReaderOptions, debug_option, layout_option, reader_options


@click.command("repl")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=PATH)
@layout_option
@click.option("--skip-bad", is_flag=True, help="Leave out bad records.")
@reader_options
@debug_option
@click.pass_context
def command(
    context: click.Context,
    files: tuple[str, ...],
    layout: str | None,
    skip_bad: bool,
    reader: ReaderOptions,
) -> None:
    """Explore files in SQL and Python. This runs when no command is named.

    Each file is a table named after it. Piped input runs as a script, which carries on after an
    error and exits with 1 if there was one.
    """
    if "-" in files:
        raise click.UsageError("the REPL reads its statements from standard input, not a table")

    from tabular.cli.repl.evaluate import attempt, run_lines
    from tabular.cli.repl.open_files import open_source
    from tabular.cli.repl.session import Session

    session = Session(layout, debug=bool(context.meta.get("debug")))
    is_interactive = sys.stdin.isatty()
    for file in files:
        with attempt(session, "command"):
            open_source(session, file, reader, skip_bad, quietly=not is_interactive)
    if is_interactive:
        from tabular.cli.repl.prompt import converse

        converse(session)
    else:
        lines = (line.decode("utf-8-sig", "surrogateescape") for line in sys.stdin.buffer)
        run_lines(session, lines, is_script=True)
        context.exit(1 if session.has_failed else 0)
