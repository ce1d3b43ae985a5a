"""`ArrowTable`: the base of the Arrow IPC and Parquet readers, and pyarrow's view of a `File`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema, types
from tabular.column.arrow import naming_column, schema_from_arrow, type_from_arrow
from tabular.column.arrow_import import Importer
from tabular.column.arrow_pandas import Decoder, read_periods
from tabular.column.arrow_types import METADATA_KEY, distinct_names, restore_field
from tabular.column.concat import concat
from tabular.column.layouts import nulls
from tabular.dtypes import DataType
from tabular.errors import FormatError, LimitError, SchemaError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions, Request, Table, UnitedShards, given_morsel
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.file_stream import FileStream


class ArrowTable(Table):
    """A file with an Arrow schema. A column that no type can hold fails only if it is read."""

    #: The format's name, for messages.
    label: str

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file = file
        self.name = file.name
        self.options = options
        self._refused: dict[str, str] = {}
        #: For `DerivedTable`, by column. They are set once the schema has been read.
        self.decoders: dict[str, Decoder] = {}

    @abstractmethod
    def _read_stored_schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def file_rows(self) -> int:
        """The rows of the whole file, of which the table may be a part."""

    @property
    @abstractmethod
    def first_row(self) -> int:
        """The number in the file of the table's first row."""

    @property
    def metadata(self) -> Mapping[bytes, bytes] | None:
        found: Mapping[bytes, bytes] | None = self.stored.metadata
        return found

    def unite_without(
        self, tables: Sequence[ArrowTable], hidden: Collection[str]
    ) -> UnitedShards | None:
        """`unite`, less some columns."""
        return None

    @cached_property
    def stored(self) -> pa.Schema:
        """The schema as the file has it."""
        with self.decoding():
            stored = self._read_stored_schema()
            self.options.limits.check("columns", len(stored), self.file.name)
            self.options.limits.check("nesting", _depth(stored), self.file.name)
            return stored

    @cached_property
    def schema(self) -> Schema:
        return self._read_schema()

    def _read_schema(self) -> Schema:
        with self.decoding():
            kinds, notes = {}, {}
            for name, field in zip(distinct_names(self.stored.names), self.stored, strict=True):
                kinds[name], notes[name] = self._read_field(name, field)
            attrs = schema_from_arrow(pa.schema([], self.stored.metadata)).attrs
            return Schema(kinds, attrs, {name: own for name, own in notes.items() if own})

    def _read_field(self, name: str, field: pa.Field) -> tuple[DataType, dict[str, Any]]:
        try:
            plain, metadata = type_from_arrow(field.type), field.metadata
        except SchemaError as error:
            self._refused[name] = str(error)
            return types.null, {}
        # The caller may want the values as they are stored, whatever they are marked as.
        is_wanted_plain = self.options.schema.get(name) == plain
        if metadata and METADATA_KEY in metadata and is_wanted_plain:
            return plain, {}
        kind, attrs = restore_field(name, plain, field)
        if not is_wanted_plain and (periods := read_periods(field)):
            self.decoders[name] = periods.decode
            attrs |= periods.attrs
        return kind, attrs

    @property
    def notes(self) -> Mapping[str, str]:
        refused = (name for name in self.schema if name in self._refused)
        return {f"column {name!r}": f"cannot be read: {self._refused[name]}" for name in refused}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.schema)}

    def select(self, request: Request) -> Schema:
        """The requested columns, all of which can be read."""
        wanted = super().select(request)
        for name in wanted:
            if name in self._refused:
                reason = f"column {name!r} cannot be read: {self._refused[name]}"
                raise FormatError(self.file.name, reason, detail="Pick the others with columns=.")
        return wanted

    def in_file_order(self, wanted: Schema) -> list[str]:
        return sorted(wanted, key=self.positions.__getitem__)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        self.check_fits(request)
        return super().read(request)

    def check_fits(self, request: Request) -> None:
        """Refuse to read at once more rows than memory can hold."""
        if not request.conditions and request.limit is None:
            row_bytes = sum(map(least_row_bytes, self.select(request).values()))
            check_fits_memory((self.row_count or 0) * row_bytes, self.file.name)

    def decoding(self, part: str = "", offset: int | None = None) -> AbstractContextManager[None]:
        return decoding(self.file, self.label, part, offset)

    def rejected(self, error: FormatError, wanted: Schema) -> Batch:
        """No rows, in place of a damaged part, if the caller chose to skip such parts."""
        self.options.rejects.add(error)
        return Batch.empty(wanted)


@contextmanager
def decoding(file: File, label: str, part: str = "", offset: int | None = None) -> Iterator[None]:
    """Report what pyarrow or the bridge finds wrong, in `part` of a file of the format `label`."""
    where = f"{part}: " if part else ""
    try:
        yield
    except (MemoryError, LimitError) as error:
        if isinstance(error, LimitError) and file.name in str(error):
            raise
        reason = f"{where}it declares more data than fits in memory ({error})"
        raise LimitError(f"{file.name}: {reason}") from None
    except SchemaError as error:
        raise FormatError(file.name, f"{where}{error}", offset=offset) from error
    except (pa.ArrowException, OSError, ValueError, OverflowError, IndexError, TypeError) as error:
        file.check_unchanged()
        cause = " ".join(str(error).split())
        reason = f"{where}the {label} data is damaged or unsupported: {cause}"
        raise FormatError(file.name, reason, offset=offset) from error


class Converter:
    """Turns the arrays of the wanted columns into batches, from any thread."""

    def __init__(self, wanted: Schema) -> None:
        self.wanted = wanted
        self._importers = {name: Importer(kind) for name, kind in wanted.items()}

    def column(
        self, name: str, array: pa.Array | pa.ChunkedArray, rows: int, is_ordered: bool = False
    ) -> Column:
        with naming_column(name):
            if len(array) != rows:
                raise SchemaError(f"it has {len(array):,} rows, but should have {rows:,}")
            chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
            parts = [self._importers[name].convert(chunk, is_ordered) for chunk in chunks]
            return concat(parts or [nulls(self.wanted[name], 0)])

    def batch(self, names: Sequence[str], arrays: Sequence[pa.Array], rows: int) -> Batch:
        by_name = dict(zip(names, arrays, strict=False))
        return Batch({name: self.column(name, by_name[name], rows) for name in self.wanted}, rows)


def pooled(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array from Arrow's pool, which reuses pages that NumPy would have to fault in."""
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pa.allocate_buffer(nbytes) if nbytes else None)


def least_row_bytes(kind: DataType) -> int:
    """The memory that a row of this type takes at the least."""
    if layout := types.fixed_layout(kind):
        return layout[0].itemsize * prod(layout[1])
    if isinstance(kind, types.Struct):
        return sum(least_row_bytes(field) for _, field in kind.fields)
    return 1 if kind is types.null else 4


def sliced_morsels(batch: Batch) -> Iterator[Morsel]:
    """A batch that has been read, as morsels of a size that later steps can work on."""
    step = max(len(batch) * thresholds.arrow_morsel_bytes // max(batch.nbytes, 1), 1)
    return (given_morsel(batch.slice(row, row + step)) for row in range(0, len(batch), step))


def children_of(stored: pa.DataType) -> list[pa.DataType]:
    if type(stored) is pa.DataType:
        return []
    if isinstance(stored, pa.BaseExtensionType):
        return children_of(stored.storage_type)
    if isinstance(stored, pa.DictionaryType):
        return children_of(stored.value_type)
    return [stored.field(k).type for k in range(stored.num_fields)]


def _depth(stored: pa.Schema) -> int:
    depth, level = 0, stored.types
    while level := [child for parent in level for child in children_of(parent)]:
        depth += 1
    return depth


def arrow_source(file: File) -> pa.NativeFile:
    """For one reader. A file in a store is read by ranges."""
    if file.url is not None:
        return pa.PythonFile(FileStream(file), "r")
    try:
        source = pa.OSFile(str(file.path))
    except OSError:
        file.read(0, 1)  # which says why
        raise
    file.check_opened(source.fileno())
    return source
