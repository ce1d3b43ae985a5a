"""`tabular diff`: how two tables or two models differ."""

from __future__ import annotations

import io
import math
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from tabular.cli.options import (
    PATH,
    ReaderOptions,
    debug_option,
    keys_of,
    parse_columns,
    reader_options,
)
from tabular.cli.terminal import show

if TYPE_CHECKING:
    from tabular.formats.protocol import ReadOptions
    from tabular.formats.scan.open_inputs import Opened

_SHOWN_ROWS = 10


@click.command("diff")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option(
    "--on",
    multiple=True,
    callback=parse_columns,
    metavar="KEY,...",
    help="Pair the rows by these columns, not by position.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=0.0,
    metavar="X",
    help="Numbers this close count as the same.",
)
@click.option(
    "--max-rows",
    type=click.IntRange(0),
    metavar="N",
    help=f"The most to list of each sort.  [default: {_SHOWN_ROWS} rows, or all tensors]",
)
@reader_options
@debug_option
@click.pass_context
def command(
    context: click.Context,
    a: str,
    b: str,
    on: tuple[str, ...] | None,
    tolerance: float,
    max_rows: int | None,
    reader: ReaderOptions,
) -> None:
    """Compare two tables, or two models. Exit with 1 if they differ."""
    if not math.isfinite(tolerance):
        raise click.BadParameter("it must be a finite number", param_hint="--tolerance")
    if a == b == "-":
        raise click.UsageError("only one of A and B can be standard input")
    dequantize = bool(reader.settings.pop("dequantize"))
    if dequantize and (on or reader.settings["key"]):
        raise click.UsageError("--dequantize compares models; --on and --key compare tables")
    from tabular.cli.comparing import models, tables
    from tabular.formats.protocol import Request
    from tabular.formats.scan.dataset import Dataset

    options = reader.options()
    # The report for a pipe is held back, so that the verdict stands if the pipe is closed early.
    held = io.StringIO()
    with redirect_stdout(sys.stdout if sys.stdout.isatty() else held):
        sides = [(name, reader.open_files(reader.find_inputs(name), options)) for name in (a, b)]
        if dequantize or (not on and _are_models([opened[0] for _, opened in sides], options)):
            old, new = (models.Checkpoint(*side, options, dequantize) for side in sides)
            differ = models.show_differences(old, new, tolerance, max_rows)
        else:
            left, right = (
                tables.Side(name, Dataset(opened, options).read(Request())[1])
                for name, opened in sides
            )
            most = _SHOWN_ROWS if max_rows is None else max_rows
            differ = tables.show_differences(left, right, on or (), tolerance, most)
    context.meta["verdict"] = int(differ)
    if not differ:
        show(f"{held.getvalue()}No differences{f' beyond {tolerance:g}' if tolerance else ''}.")
    elif held.tell():
        show(held.getvalue().rstrip("\n"))
    sys.stdout.flush()
    context.exit(int(differ))


def _are_models(files: list[Opened], options: ReadOptions) -> bool:
    """Whether both hold tensors, and one at least is more than a single table."""
    from tabular.formats.tensor_files import tensor_format

    if options.key is not None or not all(map(tensor_format, files)):
        return False
    if not all(file.format.load_tensors for file in files):  # the index of a checkpoint's shards
        return True
    listed = [keys_of(file, options) for file in files]
    return any("tensors" in keys or len(keys) > 1 for keys in listed)
