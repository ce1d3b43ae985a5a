"""`tabular describe`: what is in each column."""

from __future__ import annotations

import click

from tabular.cli.options import (
    ReaderOptions,
    columns_option,
    debug_option,
    files_argument,
    json_option,
    reader_options,
)
from tabular.cli.terminal import show, show_json


@click.command("describe")
@files_argument
@columns_option
@json_option
@click.option("--skip-bad", is_flag=True, help="Leave out bad records.")
@reader_options
@debug_option
def command(
    files: tuple[str, ...],
    columns: tuple[str, ...] | None,
    as_json: bool,
    skip_bad: bool,
    reader: ReaderOptions,
) -> None:
    """Print each column's nulls, distinct values, range and histogram.

    It takes one pass in bounded memory. A tilde marks a figure that is approximate.
    """
    from tabular.cli.profiling import reports
    from tabular.formats.protocol import Request
    from tabular.formats.read import dataset_of
    from tabular.plan.nodes import Scan

    for number, file in enumerate(files):
        options = reader.options(on_error="skip" if skip_bad else "raise")
        dataset = dataset_of(reader.open_shards(file, options), options)
        scan = Scan(dataset, Request(columns))
        description = reports.describe(scan)
        if as_json:
            show_json({"file": file, "key": options.key, **reports.as_json(description)})
        else:
            if number:
                show()
            reports.show_description(dataset.name, description)
        dataset.warn_of_rejects()
