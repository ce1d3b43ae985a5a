"""`tabular schema`: the columns of each table, and what was inferred about its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from tabular.cli.options import (
    ReaderOptions,
    debug_option,
    files_argument,
    json_option,
    keys_of,
    reader_options,
)
from tabular.cli.terminal import counted, one_line, show, show_json, table_size
from tabular.errors import TabularError

if TYPE_CHECKING:
    from tabular.formats.protocol import ReadOptions
    from tabular.formats.scan.dataset import Dataset

_MOST_TABLES = 20
_LONGEST_VALUE = 80


@click.command("schema")
@files_argument
@json_option
@click.option("--skip-bad", is_flag=True, help="Leave out bad records.")
@reader_options
@debug_option
def command(files: tuple[str, ...], as_json: bool, skip_bad: bool, reader: ReaderOptions) -> None:
    """Print the columns and types of each file, and what was inferred."""
    for number, file in enumerate(files):
        options = reader.options(on_error="skip" if skip_bad else "raise")
        if number and not as_json:
            show()
        (_show_json if as_json else _show_source)(file, reader, options)


def _show_json(source: str, reader: ReaderOptions, options: ReadOptions) -> None:
    from tabular.formats.read import dataset_of

    opened = reader.open_shards(source, options)
    keys = keys_of(opened[0], options)
    for key in keys if len(keys) > 1 else [options.key]:
        try:
            dataset = dataset_of(opened, replace(options, key=key))
            show_json({"file": source, "key": key, **_facts(dataset)})
            dataset.warn_of_rejects()
        except TabularError as error:
            if len(keys) < 2:
                raise
            show_json({"file": source, "key": key, "error": str(error)})


def _facts(dataset: Dataset) -> dict[str, Any]:
    schema = dataset.schema
    columns = [
        {"name": name, "type": kind.name, "attrs": schema.column_attrs.get(name, {})}
        for name, kind in schema.items()
    ]
    return {
        "rows": dataset.row_count,
        "columns": columns,
        "notes": dataset.notes,
        "attrs": schema.attrs,
    }


def _show_source(source: str, reader: ReaderOptions, options: ReadOptions) -> None:
    from tabular.formats.read import dataset_of

    opened = reader.open_shards(source, options)
    keys = keys_of(opened[0], options)
    if len(keys) < 2:
        dataset = dataset_of(opened, options)
        _show_table(dataset.name, dataset)
        return
    show(f"{one_line(opened[0].file.name)}: {counted(len(keys), 'table')}; choose one with --key")
    for key in keys[:_MOST_TABLES]:
        show()
        try:
            _show_table(key, dataset_of(opened, replace(options, key=key)))
        except TabularError as error:
            show(f"{one_line(key)}: cannot be read as a table: {error}")
    if rest := keys[_MOST_TABLES:]:
        show(f"\n{len(rest):,} more:")
        show("\n".join(f"  {one_line(key)}" for key in rest))


def _show_table(title: str, dataset: Dataset) -> None:
    schema = dataset.schema
    show(f"{one_line(title)}: {table_size(dataset.row_count, len(schema))}")
    notes = schema.column_attrs
    _show_pairs({name: f"{kind}{_listed(notes.get(name, {}))}" for name, kind in schema.items()})
    for heading, pairs in (
        ("notes", dataset.notes),
        ("attrs", {name: _brief(value) for name, value in schema.attrs.items()}),
    ):
        if pairs:
            show(f"{heading}:")
            _show_pairs(pairs)
    dataset.warn_of_rejects()


def _show_pairs(pairs: Mapping[str, str]) -> None:
    labels = [one_line(str(name)) for name in pairs]
    width = min(max(map(len, labels), default=0), 40)
    for label, text in zip(labels, pairs.values(), strict=True):
        show(f"  {label:{width}}  {one_line(text)}")


def _listed(attrs: Mapping[str, Any]) -> str:
    return f"  ({', '.join(f'{k}={_brief(v)}' for k, v in attrs.items())})" if attrs else ""


def _brief(value: Any) -> str:
    text = repr(value) if isinstance(value, str | bytes) else " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
