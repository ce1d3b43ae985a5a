"""`tabular plot`: draw a file or a query, in the terminal or as a picture."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

import click

from tabular.cli.options import PATH, ReaderOptions, debug_option, parse_columns, reader_options
from tabular.cli.terminal import say, show_plot
from tabular.errors import FormatError, SchemaError

if TYPE_CHECKING:
    from tabular.frame.lazy import LazyFrame

#: The arguments that each kind of plot takes.
_KINDS = {
    **dict.fromkeys(("line", "scatter"), ("x", "y", "color", "log_x", "log_y")),
    "bar": ("x", "y", "color"),
    "hist": ("x", "color", "bins", "log_x", "log_y"),
    "image": ("x", "row"),
}
_QUERY = re.compile(r"[\s(]*(select|from|with|values|pivot|unpivot)[\s(*']|\s*(--|/\*)\s", re.I)


@click.command("plot")
@click.argument("source", metavar="FILE|QUERY", type=PATH)
@click.option("--kind", type=click.Choice(list(_KINDS)), default="line", show_default=True)
@click.option("-x", metavar="X", help="The column along the x axis, or that of a hist or an image.")
@click.option("-y", multiple=True, callback=parse_columns, metavar="Y,...", help="The values.")
@click.option("--color", metavar="COLUMN", help="A series for each value of this column.")
@click.option("--bins", type=click.IntRange(1), metavar="N", help="hist: how many bins.")
@click.option("--row", type=int, metavar="N", help="image: which row, from 0.")
@click.option("--log-x", is_flag=True, help="A logarithmic x axis.")
@click.option("--log-y", is_flag=True, help="A logarithmic y axis.")
@click.option("--title", help="A line above the plot.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Save as PNG, SVG or PDF.")
@click.option("--skip-bad", is_flag=True, help="Leave out bad records.")
@reader_options
@debug_option
@click.pass_context
def command(
    context: click.Context,
    /,
    source: str,
    kind: str,
    title: str | None,
    output: str | None,
    skip_bad: bool,
    reader: ReaderOptions,
    **chosen: Any,
) -> None:
    """Draw a file or the result of a query.

    \b
    tabular plot logger.csv -x time -y temperature
    tabular plot "from 'flights.csv' where fare > 99" --kind hist -x delay -o late.png
    """
    from tabular.frame.plotting.plot import picture_format, require_matplotlib

    if "y" not in _KINDS[kind] and chosen["x"] is None:
        chosen["x"] = chosen.pop("y")
    for name, value in chosen.items():
        if value is not None and value is not False and name not in _KINDS[kind]:
            flag = "-" * min(len(name), 2) + name.replace("_", "-")
            raise click.UsageError(f"--kind {kind} takes no {flag}")
    try:
        if output:
            picture_format(output)
            require_matplotlib()
        draw = getattr(_query(source, reader, skip_bad).plot, kind)
        plot = draw(chosen["x"], **{name: chosen[name] for name in _KINDS[kind][1:]}, title=title)
    except SchemaError as error:
        if isinstance(error, FormatError) or context.meta.get("debug"):
            raise
        say(f"error: {error}", "error")
        context.exit(2)
    if output:
        plot.save(output, storage_options=reader.storage_options)
    else:
        show_plot(plot)


def _query(source: str, reader: ReaderOptions, skip_bad: bool) -> LazyFrame:
    from tabular.formats.read import dataset_of
    from tabular.frame.lazy import LazyFrame
    from tabular.plan.nodes import Scan

    if _QUERY.match(source) and not os.path.exists(source):
        from tabular.query.api import sql

        if skip_bad or reader.format or any(x not in (None, {}) for x in reader.settings.values()):
            raise click.UsageError("reading options are for a FILE; a query has read_csv(...)")
        return sql(source)
    options = reader.options(on_error="skip" if skip_bad else "raise")
    return LazyFrame._of(Scan(dataset_of(reader.open_shards(source, options), options)))
