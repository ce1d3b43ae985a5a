"""`--verify`: reads back what was written, and compares it with the input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, Schema, StructColumn, types
from tabular.column.attrs_merge import are_equal
from tabular.column.take import take, true_rows
from tabular.column.to_python import to_python
from tabular.errors import FormatError
from tabular.formats import registry
from tabular.formats.commit.output import Output
from tabular.formats.commit.write_rows import Rations
from tabular.formats.protocol import IN_ATTRS, LEFT_OUT, Format, ReadOptions, Request, run_morsels
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened
from tabular.formats.storage.file import File
from tabular.formats.storage.listing import list_local
from tabular.formats.storage.sources import Input
from tabular.functions.scalar.compare import compare
from tabular.jit import Array
from tabular.tensors.tensor import Tensor


def verify_rows(
    expected: Iterator[Batch], schema: Schema, paths: Sequence[Path], output: Output
) -> None:
    """Raise unless the files hold these rows. After a lossy write, only their number must agree.

    A format that infers its types is read back in those of `schema`.
    """
    rations, row = Rations(expected), 0
    for written in _read_back(paths, Schema() if output.options.lossy else schema, output):
        start = 0
        for batch in rations.take(len(written)):
            for name in () if output.options.lossy else schema:
                found = written.columns.get(name)
                part = None if found is None else found.slice(start, start + len(batch))
                _compare(name, batch[name], part, row + start, output)
            start += len(batch)
        row += start
        if start < len(written):
            raise _failure(output, f"it has more rows than the {row:,} that were written")
    if next(rations.take(1), None):
        raise _failure(output, f"it has only the first {row:,} rows")


def variables_in_attrs(dataset: Dataset) -> list[str]:
    """The input's variables that are no columns, but attrs."""
    found = (
        name
        for shard in dataset.shards
        for name in shard.table.schema.attrs
        if repr(name) in shard.table.notes.get(IN_ATTRS, "")
    )
    return list(dict.fromkeys(found))


def verify_whole(dataset: Dataset, other_tables: Sequence[str], output: Output) -> None:
    """Raise if the output is bound to lack some of the input, before any work is done."""
    kept = dataset.schema.attrs if keeps_attrs(output.format) else {}
    lost = [repr(name) for name in variables_in_attrs(dataset) if name not in kept]
    lost += filter(None, [dataset.notes.get(LEFT_OUT)])
    if other_tables:
        lost.append(f"all but one of the tables {', '.join(map(repr, other_tables[:20]))}")
    if lost:
        raise FormatError(
            output.name,
            f"it would lack {', '.join(lost)} of {dataset.name}; nothing was written",
            detail="Say what to convert with --key or --columns, or accept the loss with --lossy.",
        )


def keeps_attrs(format: Format) -> bool:
    return format.name != "npy" and registry.family(format) not in ("csv", "json", "tfrecord")


def verify_attrs(expected: Mapping[str, Any], paths: Sequence[Path], output: Output) -> None:
    """Raise unless each file has these attrs."""
    for path in paths if expected else ():
        found = Dataset(*_reopened(path, output)).schema.attrs
        for name, value in expected.items():
            if name not in found or not are_equal(value, found[name]):
                raise _failure(output, f"the variable {name!r} is missing from its attrs")


def verify_tensors(expected: Mapping[str, Tensor], path: Path, output: Output) -> None:
    """Raise unless the file holds these tensors, bit for bit."""
    assert output.format.load_tensors is not None
    written = output.format.load_tensors(File(path), ReadOptions())
    for name in expected:
        # An npy file keeps no name for its one tensor.
        stored_as = next(iter(written)) if output.format.name == "npy" else name
        if stored_as not in written:
            raise _failure(output, f"the tensor {name!r} is missing")
        if not (output.options.lossy or _have_same_bits(expected[name], written[stored_as])):
            raise _failure(output, f"the tensor {name!r} differs")


def _have_same_bits(left: Tensor, right: Tensor) -> bool:
    a, b = (np.ravel(tensor.numpy()).view(np.uint8) for tensor in (left, right))
    return (left.dtype, left.shape) == (right.dtype, right.shape) and np.array_equal(a, b)


def _read_back(paths: Sequence[Path], schema: Schema, output: Output) -> Iterator[Batch]:
    for path in paths:
        if path.is_dir() or path.stat().st_size:
            opened, options = _reopened(path, output)
            present = {*Dataset(opened, options).names}
            kinds = {name: kind for name, kind in schema.items() if name in present}
            yield from run_morsels(
                Dataset(opened, replace(options, schema=kinds)).morsels(Request())
            )


def _reopened(path: Path, output: Output) -> tuple[list[Opened], ReadOptions]:
    settings = output.options.settings
    shared = {name: settings[name] for name in output.format.read_settings if name in settings}
    if output.format.name == "csv":
        skips = "skip_rows", "skip_rows_after_header", "skip_footer"
        shared = {"header": True, "quote": '"', **dict.fromkeys(skips, 0), **shared}
    [listed] = list_local(str(path))
    assert listed.file is not None
    opened = Opened(Input(str(path)), listed.file, output.format)
    return [opened], ReadOptions(output.options.key, settings=shared)


def _compare(name: str, expected: Column, found: Column | None, row: int, output: Output) -> None:
    if found is None:
        # A format of keyed records has nowhere to name a column that is always null.
        if expected.null_count < len(expected):
            raise _failure(output, f"column {name!r} is missing")
    elif (different := differing_rows(expected, found)).any():
        at = int(different.argmax())
        was, now = (
            repr(to_python(column.slice(at, at + 1))[0])[:80] for column in (expected, found)
        )
        raise _failure(output, f"column {name!r} has {now} in row {row + at + 1:,}, not {was}")


def _failure(output: Output, reason: str) -> FormatError:
    return FormatError(output.name, f"read back, {reason}; nothing was written")


def differing_rows(left: Column, right: Column) -> Array:
    """Where two columns of one type and length differ. NaN equals NaN, but -0.0 is not 0.0."""
    valid = [np.ones(len(c), np.bool_) if c.valid is None else c.valid for c in (left, right)]
    different: Array = valid[0] != valid[1]
    if not (both := valid[0] & valid[1]).any():
        return different
    return different | (both & _differing_values(left, right, both))


def _differing_values(left: Column, right: Column, compared: Array) -> Array:
    match left, right:
        case FixedColumn(), FixedColumn():
            return _differing_numbers(left, right)
        case ListColumn(), ListColumn():
            return _differing_lists(left, right, compared)
        case StructColumn(), StructColumn():
            fields = [differing_rows(left.fields[name], right.fields[name]) for name in left.fields]
            return np.any([np.zeros(len(left), np.bool_), *fields], axis=0)  # type: ignore[no-any-return]
    assert types.is_text(left.type)
    unequal = compare(left, right, "!=")
    assert isinstance(unequal, FixedColumn)
    return unequal.values.numpy()


def _differing_numbers(left: FixedColumn, right: FixedColumn) -> Array:
    dtype = left.values.dtype
    a, b = (column.values.numpy().reshape(len(column), -1) for column in (left, right))
    if dtype.is_complex:
        a, b = a.view(a.real.dtype), b.view(b.real.dtype)
    different = a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}")
    if (dtype.is_float or dtype.is_complex) and different.any():
        with np.errstate(invalid="ignore"):
            different &= ~(np.isnan(a) & np.isnan(b))
    return np.asarray(different.any(axis=1))


def _differing_lists(left: ListColumn, right: ListColumn, compared: Array) -> Array:
    sizes = np.diff(left.offsets.numpy())
    different: Array = sizes != np.diff(right.offsets.numpy())
    rows = true_rows(compared & ~different)
    kept = [take(column, rows) for column in (left, right)]
    items = [column.items for column in kept if isinstance(column, ListColumn)]
    different[np.repeat(rows, sizes[rows])[differing_rows(*items)]] = True
    return different
