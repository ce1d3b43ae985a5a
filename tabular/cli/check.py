"""`tabular check`: read everything, and list what is damaged."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from tabular.cli.options import ReaderOptions, debug_option, files_argument, keys_of, reader_options
from tabular.cli.terminal import counted, one_line, show
from tabular.errors import FormatError, LimitError

if TYPE_CHECKING:
    from tabular.formats.protocol import ReadOptions
    from tabular.formats.scan.open_inputs import Opened
    from tabular.formats.storage.sources import Input


@click.command("check")
@files_argument
@reader_options
@debug_option
@click.pass_context
def command(context: click.Context, files: tuple[str, ...], reader: ReaderOptions) -> None:
    """Read each file in full and list its bad records. Exit with 1 if there are any."""
    from tabular.formats.registry import get_format
    from tabular.formats.scan.open_inputs import wanted_inputs

    faults, format = 0, get_format(reader.format) if reader.format else None
    for file in files:
        try:
            inputs = wanted_inputs(reader.find_inputs(file), format)
            faults += sum(_check(found, reader) for found in inputs)
        except FormatError as error:
            show(str(error))
            faults += 1
    context.exit(1 if faults else 0)


def _check(found: Input, reader: ReaderOptions) -> int:
    """Print one file's faults and its summary, and return the number of faults."""
    from tabular.formats.rejects import describe

    options = reader.options(on_error="skip")
    fatal = None
    try:
        [opened] = reader.open_files([found], options)
        good = _read_everything(opened, options)
    except (FormatError, LimitError) as error:
        fatal = str(error)
    faults = [describe(reject) for reject in options.rejects.listed()]
    for fault in faults:
        show(one_line(fault))
    if fatal:
        show(fatal)
        return len(faults) + 1
    verdict = counted(len(faults), "bad record") if faults else "ok"
    show(f"{one_line(found.name)}: {verdict}, {good} read")
    return len(faults)


def _read_everything(opened: Opened, options: ReadOptions) -> str:
    """What the file holds, in words, once all of it has been decoded."""
    from tabular.formats.protocol import Request, run_morsels
    from tabular.formats.scan.dataset import Dataset
    from tabular.formats.tensor_files import Tensors

    keys = keys_of(opened, options)
    if "tensors" in keys and opened.format.load_tensors:
        tensors = Tensors([opened], options, dequantize=True)
        return counted(sum(tensors[name] is not None for name in tensors), "tensor")
    rows = 0
    for key in keys if len(keys) > 1 else [options.key]:
        dataset = Dataset([opened], replace(options, key=key))
        rows += sum(map(len, run_morsels(dataset.morsels(Request()))))
    return counted(rows, "row") + (f" in {len(keys)} tables" if len(keys) > 1 else "")
