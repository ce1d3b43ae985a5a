"""Writing a frame as TFRecord: one Example for each row, or one record for each payload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from tabular.column import Batch, Column, DictionaryColumn, Schema, types
from tabular.column.dictionary import decode
from tabular.devices.pool import parallel_map
from tabular.errors import LimitError, SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.names import check_name
from tabular_io.tfrecord.convert.feature_types import as_features, feature_names, loss_in, refusal
from tabular_io.tfrecord.protobuf.example_encoder import encode_examples, encode_records
from tabular_io.writeback import WritebackFile

_BYTES_ROUND_A_VALUE = 16


class _EncodedRows(NamedTuple):
    """Some rows, encoded. If any feature is null in all of them, the last row is held back."""

    records: Array
    absent: set[str]
    last_row: Batch | None


class ExampleWriter(Writer):
    """Writes Examples, or SequenceExamples if a column has lists of lists.

    A null is an absent feature, so a column of nothing else would vanish. The file's last record
    gets a Feature of no kind for each such column.
    """

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        for name, kind in schema.items():
            if not options.lossy and (loss := loss_in(kind)):
                raise refusal(name, f"it is {kind}, and {loss[0]}", loss[1])
        self._never_written = _checked_names(schema)
        self._lossy = options.lossy
        self._last_row: Batch | None = None
        self._stream = WritebackFile(path)

    def encode(self, batch: Batch) -> list[_EncodedRows]:
        return parallel_map(self._encode_part, _in_parts(batch))

    def _encode_part(self, batch: Batch) -> _EncodedRows:
        columns, rows = batch.columns.items(), len(batch)
        features = Batch(dict(f for pair in columns for f in as_features(*pair, self._lossy)), rows)
        absent = {name for name, column in features.columns.items() if column.null_count == rows}
        if not absent:
            return _EncodedRows(_examples(features), absent, None)
        return _EncodedRows(
            _examples(features.slice(0, rows - 1)), absent, features.slice(rows - 1, rows)
        )

    def write(self, encoded: list[_EncodedRows]) -> None:
        for part in encoded:
            self._write_last_row(marked=())
            self._stream.write(part.records.data)
            self._never_written &= part.absent
            self._last_row = part.last_row

    def close(self) -> None:
        with self._stream:
            self._write_last_row(marked=self._never_written)

    def _write_last_row(self, marked: Collection[str]) -> None:
        if self._last_row is not None:
            self._stream.write(_examples(self._last_row, marked).data)
            self._last_row = None


def _examples(features: Batch, marked: Collection[str] = ()) -> Array:
    records = encode_examples(features, marked)
    if records is None:
        raise LimitError("a row takes over 2 GiB, which is more than an Example can hold")
    return records


def _checked_names(schema: Schema) -> set[str]:
    names = Counter(one for name, kind in schema.items() for one in feature_names(name, kind))
    for name, count in names.items():
        if count > 1:
            raise SchemaError(f"two features would be named {name!r}; rename a column or a field")
        check_name(name)
    return set(names)


class RawWriter(Writer):
    """Writes each value of one binary or string column as the payload of a record."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        if len(schema) != 1 or not all(map(types.is_text, schema.values())):
            found = ", ".join(f"{name!r} ({kind})" for name, kind in list(schema.items())[:5])
            raise SchemaError(f"raw=True writes one binary column, but found {found or 'none'}")
        self._lossy = options.lossy
        self._stream = WritebackFile(path)

    def encode(self, batch: Batch) -> list[Array]:
        ((name, column),) = batch.columns.items()
        if column.valid is not None and column.null_count:
            if not self._lossy:
                raise refusal(name, "a record cannot be null", "leave out the null rows")
            batch = batch.take(column.valid.nonzero()[0])
        return parallel_map(lambda part: encode_records(decode(part[name])), _in_parts(batch))

    def write(self, encoded: list[Array]) -> None:
        for records in encoded:
            self._stream.write(records.data)

    def close(self) -> None:
        self._stream.close()


def _in_parts(batch: Batch) -> list[Batch]:
    size = _BYTES_ROUND_A_VALUE * len(batch) + sum(map(_encoded_size, batch.columns.values()))
    step = max(len(batch) * thresholds.tfrecord_write_bytes // (size + 1), 1)
    return [batch.slice(start, start + step) for start in range(0, len(batch), step)]


def _encoded_size(column: Column) -> int:
    """Roughly what a column takes in a file."""
    size = column.nbytes
    if isinstance(column, DictionaryColumn):
        size = len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1)
    return size + _BYTES_ROUND_A_VALUE * len(column)
