"""`tabular sql`: run one query."""

from __future__ import annotations

from typing import Any

import click

from tabular.cli.options import (
    client_for,
    cluster_option,
    debug_option,
    layout_option,
    memory_limit_option,
)
from tabular.cli.process import import_for_good
from tabular.cli.terminal import TEXT_LAYOUTS, chosen_layout, say, show_rows, standard_output
from tabular.errors import FormatError, SchemaError

_TERMINAL_ROWS = 40


@click.command("sql")
@click.argument("query")
@click.option("-o", "--output", metavar="FILE", help="Write the result to a file, by its suffix.")
@layout_option
@click.option("--max-rows", type=click.IntRange(1), metavar="N", help="The most rows in a table.")
@click.option("--lossy", is_flag=True, help="Write even if the format would change values.")
@click.option("--device", metavar="NAME", help="Where to compute, such as cuda or cuda:1.")
@click.option(
    "--max-recursion",
    type=click.IntRange(1),
    metavar="N",
    help="The most steps of a recursive CTE.",
)
@memory_limit_option
@cluster_option
@debug_option
@click.pass_context
def command(
    context: click.Context,
    query: str,
    output: str | None,
    layout: str | None,
    max_rows: int | None,
    lossy: bool,
    device: str | None,
    max_recursion: int | None,
    memory_limit: int | None,
    cluster: str | None,
) -> None:
    """Run a query, whose tables are files.

    \b
    tabular sql "select carrier, avg(delay) from 'flights.csv' group by carrier"
    """
    import_for_good("tabular.query.api", "tabular.formats.read")
    from tabular.formats.limits import Limits
    from tabular.query.api import sql

    limits = Limits(recursion_steps=max_recursion) if max_recursion else None
    to_file = output not in (None, "-")
    if to_file and layout in TEXT_LAYOUTS:
        raise click.UsageError(f"--format {layout} is for printing; a file takes csv or jsonl")
    with client_for(cluster) as client:
        try:
            result = sql(query, cluster=client, limits=limits)
        except SchemaError as error:
            if isinstance(error, FormatError) or context.meta.get("debug"):
                raise
            say(f"error: {error}")
            context.exit(2)
        how: dict[str, Any] = {"device": device, "memory_limit": memory_limit}
        if output and to_file:
            result.write(output, format=layout, lossy=lossy, **how)
        elif chosen_layout(layout) in TEXT_LAYOUTS:
            most = max_rows or (None if layout else _TERMINAL_ROWS)
            show_rows(result.collect(**how)._batch, chosen_layout(layout), most)
        else:
            result.write(standard_output(), format=chosen_layout(layout), lossy=lossy, **how)
