"""The options that several commands share."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tabular.cli.process import import_for_good
from tabular.cli.terminal import LAYOUTS
from tabular.errors import SchemaError
from tabular.records import frozen

if TYPE_CHECKING:
    from tabular.formats.protocol import ReadOptions
    from tabular.formats.scan.open_inputs import Opened
    from tabular.formats.storage.sources import Input, Source

T = TypeVar("T")


def _note_debug(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    context.meta["debug"] = wanted or context.meta.get("debug")


#: Any source or target. It checks nothing, and makes a shell complete file names.
PATH = click.Path(readable=False)

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON: a line for each table."
)
debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_note_debug,
    help="Show a traceback with an error.",
)
layout_option = click.option(
    "--format",
    "layout",
    type=click.Choice(LAYOUTS),
    help="How to print rows.  [default: a table on a terminal, CSV in a pipe]",
)


def split_list(text: str) -> list[str]:
    """The parts between commas, apart from commas in brackets or double quotes.

    >>> split_list('a=decimal(9, 2), "b,c"')
    ['a=decimal(9, 2)', '"b,c"']
    """
    parts, depth = [""], 0
    for token in re.findall(r'"[^"]*"|.', text, re.DOTALL):
        if token == "," and not depth:
            parts.append("")
            continue
        depth = max(depth + (token in ("(", "[", "<")) - (token in (")", "]", ">")), 0)
        parts[-1] += token
    return [part.strip() for part in parts]


def _checked(parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except SchemaError as error:
        raise click.BadParameter(str(error)) from None


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name


def parse_columns(_: click.Context, __: click.Parameter, given: Sequence[str]) -> Any:
    names = [_unquoted(name) for text in given for name in split_list(text)]
    if len(set(names)) < len(names):
        raise click.BadParameter("it names a column twice")
    return tuple(names) or None


def _parse_schema(_: click.Context, __: click.Parameter, given: Sequence[str]) -> Any:
    from tabular.column.types import as_type

    kinds = {}
    for part in (part for text in given for part in split_list(text.strip().strip("{}"))):
        pair = re.fullmatch(r'("[^"]*"|[^=]+?)\s*=\s*(.+)|("[^"]*"|[^:]+?)\s*:\s*(.+)', part)
        if pair is None:
            raise click.BadParameter(f"write NAME=TYPE, such as zip=string, not {part!r}")
        name, kind = (_unquoted(text) for text in pair.groups() if text is not None)
        kinds[name] = _checked(as_type, kind)
    return kinds


def parse_format(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    from tabular.formats.registry import get_format

    if name is not None:
        _checked(get_format, name)
    return name


def parse_separator(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("\\t", "tab") else text


def _parse_storage_options(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    with suppress(ValueError):
        if isinstance(options := json.loads(text), dict):
            return options
    # The text may hold a secret, so it is not quoted.
    raise click.BadParameter("""write a JSON object, such as '{"anon": true}'""")


columns_option = click.option(
    "--columns",
    multiple=True,
    callback=parse_columns,
    metavar="A,B",
    help="Only these columns, in this order.",
)


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    from tabular.formats.limits import parse_size

    return _checked(parse_size, text)


memory_limit_option = click.option(
    "--memory-limit",
    metavar="SIZE",
    callback=_parse_size,
    help="Spill to disk past this much, such as 2GB; on a cluster, for each worker.",
)
cluster_option = click.option(
    "--cluster",
    metavar="ADDRESS|local",
    help="Run on the Dask scheduler at ADDRESS, or on a worker process for each CPU.",
)


@contextmanager
def client_for(cluster: str | None) -> Iterator[Any]:
    """The Dask client that `--cluster` asks for, or None. Dask logs only with `--debug`."""
    if cluster is None:
        yield None
        return
    import logging

    from tabular.cluster.connection import connected, local_cluster

    with ExitStack() as opened:
        if not click.get_current_context().meta.get("debug"):
            opened.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
        try:
            client = opened.enter_context(
                local_cluster() if cluster == "local" else connected(cluster)
            )
        except SchemaError:
            reason = f"write local, or an address such as tcp://host:8786, not {cluster!r}"
            raise click.BadParameter(reason, param_hint="'--cluster'") from None
        yield client


_switch = partial(click.option, is_flag=True, default=None)
_READER_OPTIONS = {
    "format": click.option(
        "--from",
        "format",
        metavar="FORMAT",
        callback=parse_format,
        help="The input's format, if its bytes do not tell.",
    ),
    "key": click.option("--key", help="Which table, in a file that has several."),
    "schema": click.option(
        "--schema",
        multiple=True,
        callback=_parse_schema,
        metavar="NAME=TYPE,...",
        help="Types for some columns.",
    ),
    "source_column": click.option(
        "--source-column", metavar="NAME", help="Add a column with the path of each row's file."
    ),
    "sep": click.option(
        "--sep", callback=parse_separator, help="CSV: the separator; \\t is a tab."
    ),
    "header": _switch("--header/--no-header", help="CSV: whether the first row names the columns."),
    "skip_rows": click.option(
        "--skip-rows", type=click.IntRange(0), metavar="N", help="CSV: lines before the table."
    ),
    "skip_rows_after_header": click.option(
        "--skip-rows-after-header",
        type=click.IntRange(0),
        metavar="N",
        help="CSV: lines under the header, such as units.",
    ),
    "skip_footer": click.option(
        "--skip-footer", type=click.IntRange(0), metavar="N", help="CSV: lines after the table."
    ),
    "comment": click.option("--comment", help="CSV: what a line that is no row starts with."),
    "names": click.option(
        "--names", multiple=True, callback=parse_columns, metavar="A,B", help="CSV: column names."
    ),
    "encoding": click.option("--encoding", help="CSV, JSON and lines: the text encoding."),
    "quote": click.option("--quote", help="CSV: the quote mark."),
    "decimal": click.option("--decimal", help="CSV: the decimal mark."),
    "thousands": click.option("--thousands", help="CSV: the thousands mark."),
    "null_values": click.option(
        "--null-values", multiple=True, help="CSV: a spelling of null; may be repeated."
    ),
    "dayfirst": _switch("--dayfirst/--monthfirst", help="CSV: the order in 01/02/2024."),
    "raw": _switch(
        "--raw", help="TFRecord: records as one binary column. netCDF-4: stored values."
    ),
    "variables": click.option(
        "--variables",
        multiple=True,
        callback=parse_columns,
        metavar="A,B",
        help="netCDF and Zarr: only these, with their coordinates.",
    ),
    "row_dims": click.option(
        "--row-dims",
        multiple=True,
        callback=parse_columns,
        metavar="A,B",
        help="netCDF and Zarr: the dimensions that become rows; the others are axes of cells.",
    ),
    "dequantize": _switch(
        "--dequantize", help="GGUF: quantised tensors as float32. diff: ONNX's too."
    ),
    "allow_external": _switch(
        "--allow-external", help="Read side files outside the file's folder."
    ),
    "storage_options": click.option(
        "--storage-options",
        metavar="JSON",
        callback=_parse_storage_options,
        help="fsspec's, for URLs.",
    ),
}


@frozen()
class ReaderOptions:
    """The reader options of one call."""

    format: str | None
    settings: dict[str, Any]
    storage_options: dict[str, Any] | None = None

    def find_inputs(self, source: Source) -> list[Input]:
        from tabular.formats.storage.sources import find_inputs

        return find_inputs(source, self.storage_options, self.format)

    def options(self, **more: Any) -> ReadOptions:
        from tabular.formats.read import read_options

        return read_options(self.format, **{**self.settings, **more})

    def open_files(self, inputs: Sequence[Input], options: ReadOptions) -> list[Opened]:
        from tabular.formats.registry import get_format
        from tabular.formats.scan.open_inputs import open_inputs

        format = get_format(self.format) if self.format else None
        return open_inputs(inputs, format, options.rejects)

    def open_shards(self, source: Source, options: ReadOptions) -> list[Opened]:
        """As `open_files`, for a `Dataset`, which need not hold a copy of every shard at once."""
        from tabular.formats.read import open_shards
        from tabular.formats.registry import get_format

        format = get_format(self.format) if self.format else None
        return open_shards(self.find_inputs(source), format, options.rejects)


def reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how to read files. The command gets them as one `reader`."""

    @wraps(command)
    def with_reader(**given: Any) -> None:
        import_for_good("tabular.formats.read")
        settings = {name: given.pop(name) for name in _READER_OPTIONS}
        settings["null_values"] = list(settings["null_values"]) or None
        settings["rows"] = settings.pop("row_dims")
        format, storage_options = settings.pop("format"), settings.pop("storage_options")
        command(reader=ReaderOptions(format, settings, storage_options), **given)

    decorated: Callable[..., None] = with_reader
    for option in reversed(_READER_OPTIONS.values()):
        decorated = option(decorated)
    return decorated


def keys_of(opened: Opened, options: ReadOptions) -> Sequence[str]:
    """The tables to choose from in a file, unless one has been chosen."""
    if options.key is not None or opened.format.keys is None:
        return []
    return opened.format.keys(opened.file.open(options.rejects), options)
