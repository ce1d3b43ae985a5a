"""Writing a frame as TFRecord: one Example for each row, or one record for each payload."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from pathlib import Path

from tabular.column import Batch, Column, DictionaryColumn, Schema, types
from tabular.column.dictionary import decode
from tabular.devices.pool import parallel_map
from tabular.errors import LimitError, SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.jit import Array
from tabular_io.tfrecord.encoder import encode_examples, encode_records
from tabular_io.tfrecord.storable import as_sources, feature_names, loss_in, refusal

# Each kernel call takes about this much of a batch. Every value brings a name and headers.
_PART_BYTES = 1 << 23
_BYTES_ROUND_A_VALUE = 16


class _RecordWriter(Writer):
    def __init__(self, path: Path) -> None:
        self._stream = path.open("wb")

    def encode(self, batch: Batch) -> list[Array]:
        size = _BYTES_ROUND_A_VALUE * len(batch) + sum(map(_encoded_size, batch.columns.values()))
        step = max(len(batch) * _PART_BYTES // (size + 1), 1)
        parts = [batch.slice(start, start + step) for start in range(0, len(batch), step)]
        return parallel_map(self._encode_part, parts)

    @abstractmethod
    def _encode_part(self, batch: Batch) -> Array: ...

    def write(self, encoded: list[Array]) -> None:
        for records in encoded:
            self._stream.write(records.data)

    def close(self) -> None:
        self._stream.close()


def _encoded_size(column: Column) -> int:
    """Roughly what a column takes in a file."""
    size = column.nbytes
    if isinstance(column, DictionaryColumn):
        size = len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1)
    return size + _BYTES_ROUND_A_VALUE * len(column)


class ExampleWriter(_RecordWriter):
    """Writes Examples, or SequenceExamples if a column has lists of lists."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        for name, kind in schema.items():
            if not options.lossy and (loss := loss_in(kind)):
                raise refusal(name, f"it is {kind}, and {loss[0]}", loss[1])
        _check_names(schema)
        self._lossy = options.lossy
        super().__init__(path)

    def _encode_part(self, batch: Batch) -> Array:
        columns = batch.columns.items()
        sources = [one for name, column in columns for one in as_sources(name, column, self._lossy)]
        # A null is an absent feature, so a column of nothing else would vanish.
        marked = [name for name, column in sources if column.null_count == len(batch)]
        records = encode_examples(sources, len(batch), marked)
        if records is None:
            raise LimitError("a row takes over 2 GiB, which is more than an Example can hold")
        return records


def _check_names(schema: Schema) -> None:
    names = Counter(one for name, kind in schema.items() for one in feature_names(name, kind))
    for name, count in names.items():
        if count > 1:
            raise SchemaError(f"two features would be named {name!r}; rename a column or a field")
        try:
            name.encode()
        except UnicodeEncodeError:
            raise SchemaError(f"column {name!r} needs a name that is valid Unicode") from None


class RawWriter(_RecordWriter):
    """Writes each value of one binary or string column as the payload of a record."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        if len(schema) != 1 or not all(map(types.is_text, schema.values())):
            found = ", ".join(f"{name!r} ({kind})" for name, kind in list(schema.items())[:5])
            raise SchemaError(f"raw=True writes one binary column, but found {found or 'none'}")
        self._lossy = options.lossy
        super().__init__(path)

    def _encode_part(self, batch: Batch) -> Array:
        ((name, column),) = batch.columns.items()
        if column.valid is not None and column.null_count:
            if not self._lossy:
                raise refusal(name, "a record cannot be null", "leave out the null rows")
            column = batch.take(column.valid.nonzero()[0])[name]
        return encode_records(decode(column))
