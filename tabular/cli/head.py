"""`tabular head`: the first rows, from the start of the file alone."""

from __future__ import annotations

import click

from tabular.cli.options import (
    ReaderOptions,
    columns_option,
    debug_option,
    files_argument,
    layout_option,
    reader_options,
)
from tabular.cli.terminal import (
    TEXT_LAYOUTS,
    chosen_layout,
    one_line,
    say,
    show,
    show_rows,
    standard_output,
)


@click.command("head")
@files_argument
@click.option(
    "-n",
    "--rows",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    metavar="N",
    help="How many rows.",
)
@columns_option
@layout_option
@click.option("--skip-bad", is_flag=True, help="Leave out bad records.")
@reader_options
@debug_option
def command(
    files: tuple[str, ...],
    rows: int,
    columns: tuple[str, ...] | None,
    layout: str | None,
    skip_bad: bool,
    reader: ReaderOptions,
) -> None:
    """Print the first rows of each file, reading only its start."""
    from tabular.formats.commit.write_rows import write_morsels
    from tabular.formats.protocol import given_morsel
    from tabular.formats.read import preview_source

    layout = chosen_layout(layout)
    for file in files:
        options = reader.options(on_error="skip" if skip_bad else "raise")
        batch, is_provisional = preview_source(
            file, rows, reader.format, options, reader.storage_options
        )
        if columns:
            batch = batch.select(batch.schema.select(columns))
        if len(files) > 1:
            (show if layout in ("table", "record") else say)(f"==> {one_line(file)} <==")
        if layout in TEXT_LAYOUTS:
            show_rows(batch, layout)
            if layout == "markdown" and len(files) > 1:
                show()  # or the next table would be more rows of this one
        else:
            write_morsels(
                iter([given_morsel(batch)]), batch.schema, standard_output(), format=layout
            )
        if is_provisional:
            say("Types are provisional: only the start was read. `tabular schema` reads it all.")
