"""A pandas store, fixed or table, as its index followed by its columns in their own order."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5t

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.pandas_periods import anchored_frequency, frequency_of, read_ordinals
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.errors import TabularWarning
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io import pickles
from tabular_io.hdf5.attributes import attribute_value
from tabular_io.hdf5.datasets import Hdf5Dataset
from tabular_io.hdf5.groups import table_of
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.hdf5.pickled_cells import label, object_column, zone_name
from tabular_io.pickles import as_text, object_array
from tabular_io.tensor_tables.arrays import column_of
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable, unique_name

# A pickle stores a repeated text once, in two bytes a mention, so it may unfold this many times.
_UNFOLDING = 1000
_PLAIN_DTYPE = r"bool|(u?int|float|complex)\d+"
_NAT = np.iinfo(np.int64).min
_ORDINAL_OF_1970 = 719_163
_OFFSETS = {"YearEnd": "Y", "QuarterEnd": "Q", "MonthEnd": "M", "Week": "W", "BusinessDay": "B"}
_OFFSETS |= {"Day": "D", "Hour": "h", "Minute": "min", "Second": "s"}
_OFFSETS |= {"Milli": "ms", "Micro": "us", "Nano": "ns"}
_PICKLE_START = re.compile(rb"N\.|[(\x80]|[IFLV].*\n|S['\"]|c[\w.]+\n", re.DOTALL)


class _Block(NamedTuple):
    """Columns that are stored together; `read(positions, start, stop)` gives some of them.

    A label is None for an index with no name.
    """

    labels: Sequence[str | None]
    read: Callable[[Sequence[int], int, int], Sequence[Column]]
    length: int
    row_bytes: int = 8
    #: By position, the frequency of each column of periods, or "" if it is not known.
    periods: Mapping[int, str] = {}

    def whole(self) -> Column:
        return self.read([0], 0, self.length)[0]


class _Frame(NamedTuple):
    levels: list[_Block]
    blocks: list[_Block]
    order: list[str]


def is_pandas(store: LinkedFiles, group: Hdf5Object) -> bool:
    return "pandas_type" in store.get(group).attrs


def pandas_table(store: LinkedFiles, group: Hdf5Object) -> PartsTable:
    with store.opened(f"the pandas store {group.path!r}"):
        kind = Attributes(store, group).text("pandas_type")
        if kind not in ("frame", "series", "frame_table", "series_table"):
            raise ValueError(f"it is a {kind!r:.40}; only frames and series can be read")
        reader = (_TableFormat if kind.endswith("_table") else _FixedFormat)(store, group)
        return _assemble(store, group, reader.frame())


def _assemble(store: LinkedFiles, group: Hdf5Object, frame: _Frame) -> PartsTable:
    length = frame.levels[0].length
    if any(block.length != length for block in (*frame.levels, *frame.blocks)):
        raise ValueError("its blocks differ in length")
    table = table_of(store, group, length, [], {}, {})
    taken: set[str] = set()
    names_of: dict[str | None, list[str]] = {}

    def add(block: _Block, labels: Sequence[Any]) -> list[str]:
        names = [unique_name(each, taken) for each in labels]
        for position, frequency in block.periods.items():
            if frequency:
                table.column_attrs[names[position]] = {"period": frequency}
            else:
                warn_of_periods(table.where, names[position])
        if names:
            read = partial(_read, store, block, {name: k for k, name in enumerate(names)})
            table.parts.append(ColumnGroup(names, read, block.row_bytes, guesses_text=True))
        return names

    for block in frame.blocks:
        for stored, name in zip(block.labels, add(block, block.labels), strict=True):
            names_of.setdefault(stored, []).append(name)
    if sorted(frame.order) != sorted(
        x for x, names in names_of.items() for _ in names if x is not None
    ):
        raise ValueError("its blocks do not hold the columns that it lists")
    index = []
    for level, block in enumerate([] if _is_default(frame.levels) else frame.levels):
        unnamed = "index" if len(frame.levels) == 1 else f"level_{level}"
        index += add(block, [unnamed if block.labels[0] is None else block.labels[0]])
    table.order = index + [names_of[stored].pop(0) for stored in frame.order]
    return table


def _read(
    store: LinkedFiles, block: _Block, positions: dict[str, int], names: Sequence[str], *span: int
) -> Sequence[Column]:
    with store.opened(f"column {', '.join(map(repr, names[:5]))}"):
        return block.read([positions[name] for name in names], *span)


def _is_default(index: list[_Block]) -> bool:
    """Whether the index has no name and only counts the rows."""
    block = index[0]
    if len(index) > 1 or block.labels[0] is not None or block.periods:
        return False
    for start in range(0, block.length, thresholds.hdf5_pandas_index_rows):
        stop = min(start + thresholds.hdf5_pandas_index_rows, block.length)
        [column] = block.read([0], start, stop)
        if not (isinstance(column, FixedColumn) and column.type is dtypes.int64):
            return False
        if column.null_count or not np.array_equal(column.values.numpy(), np.arange(start, stop)):
            return False
    return block.length > 0 or not types.is_temporal(block.whole().type)


def _columns(
    meaning: Meaning, rows: Callable[[int, int], Array], positions: Sequence[int], *span: int
) -> list[Column]:
    matrix = _matrix(rows(*span))
    return [meaning.column(matrix[:, position]) for position in positions]


def _matrix(array: Array) -> Array:
    if array.ndim not in (1, 2):
        raise ValueError(f"a block has {array.ndim} axes")
    return array[:, None] if array.ndim == 1 else array


def _name(stored: Any) -> str | None:
    return None if stored is None else label(stored)


class _Format:
    def __init__(self, store: LinkedFiles, group: Hdf5Object) -> None:
        self.store, self.group = store, group
        self.attrs = Attributes(store, group)
        self.encoding = self.attrs.text("encoding") or "utf-8"

    def dataset(self, name: str) -> tuple[Hdf5Dataset, Attributes]:
        node = self.store.find(self.group, name)
        if node is None or not node.is_dataset:
            raise ValueError(f"its dataset {name!r} is missing")
        return Hdf5Dataset(self.store, node), Attributes(self.store, node)


class _FixedFormat(_Format):
    """An array for each axis, and one for each block of columns of one dtype."""

    def frame(self) -> _Frame:
        if self.attrs.text("pandas_type") == "series":
            name = _name(self.attrs.get("name")) or "values"
            return _Frame(self._axis("index"), [self._block("values", [name])], [name])
        blocks = [
            self._block(f"block{k}_values", self._labels(f"block{k}_items"))
            for k in range(self.attrs.get("nblocks"))
        ]
        return _Frame(self._axis("axis1"), blocks, self._labels("axis0"))

    def _labels(self, key: str) -> list[str]:
        levels = [to_python(level.whole()) for level in self._axis(key)]
        return [label(parts) for parts in zip(*levels, strict=True)]

    def _axis(self, key: str) -> list[_Block]:
        if self.attrs.text(f"{key}_variety") != "multi":
            return [self._index(key)]
        return [self._level(key, k) for k in range(self.attrs.get(f"{key}_nlevels"))]

    def _level(self, key: str, level: int) -> _Block:
        values = self._index(f"{key}_level{level}")
        meaning = Meaning("", categories=values.whole())
        codes = self._block(f"{key}_label{level}", values.labels, meaning)
        return codes._replace(periods=values.periods)

    def _index(self, key: str) -> _Block:
        _, attrs = self.dataset(key)
        kind, missing = attrs.text("kind"), attrs.text("nan_rep", "nan") or None
        meaning = Meaning(kind, self.encoding, attrs.get("tz"), missing)
        if kind == "category":
            meaning = replace(meaning, categories=self._index(f"{key}_categories").whole())
        # A column may well be named "nan".
        elif key == "axis0" or key.endswith("_items"):
            meaning = replace(meaning, missing=None)
        if attrs.text("index_class") == "period":
            meaning = replace(meaning, kind=_period_dtype(attrs.get("freq")))
        return self._block(key, [_name(attrs.get("name"))], meaning)

    def _block(
        self, key: str, labels: Sequence[str | None], meaning: Meaning | None = None
    ) -> _Block:
        dataset, attrs = self.dataset(key)
        if attrs.text("PSEUDOATOM") == "object":
            return self._pickled(dataset, labels, attrs.get("transposed"))
        stored = attrs.text("value_type") or ("bool" if _is_bitfield(dataset) else "")
        meaning = meaning or Meaning(stored, self.encoding, attrs.get("tz"))
        rows: Callable[[int, int], Array] = dataset.rows
        length = dataset.length
        if "shape" in attrs:  # an empty array, for which one element stands in
            dtype = np.dtype(stored if re.fullmatch(_PLAIN_DTYPE, stored) else np.int64)
            nothing = np.zeros((0, len(labels)), "S1" if meaning.kind == "string" else dtype)
            rows, length = lambda *_: nothing, 0
        elif dataset.row_shape and not attrs.get("transposed"):
            whole = cache(lambda: dataset.rows(0, dataset.length).T)
            rows, length = lambda start, stop: whole()[start:stop], dataset.row_shape[0]
        elif dataset.row_shape not in ((len(labels),), () if len(labels) == 1 else None):
            raise ValueError(f"{key!r} has the shape {dataset.shape}, for {len(labels)} columns")
        read = partial(_columns, meaning, rows)
        periods = _frequencies([meaning] * len(labels))
        return _Block(labels, read, length, dataset.row_bytes, periods)

    def _pickled(
        self, dataset: Hdf5Dataset, labels: Sequence[str | None], transposed: Any
    ) -> _Block:
        """Objects are one pickle, which is decoded whole when first a column of it is wanted."""

        @cache
        def cells() -> tuple[Array, int]:
            data = dataset.rows(0, 1)[0].tobytes()
            array = object_array(pickles.decode(data))
            matrix = array[:, None] if array.ndim == 1 else array if transposed else array.T
            if matrix.ndim != 2 or matrix.shape[1] != len(labels):
                raise ValueError(f"a pickle has the shape {array.shape}, for {len(labels)} columns")
            return matrix, len(data)

        @cache
        def column(position: int) -> Column:
            matrix, size = cells()
            budget = (1 << 24) + _UNFOLDING * size
            return object_column(matrix[:, position].tolist(), labels[position] or "index", budget)

        def read(positions: Sequence[int], start: int, stop: int) -> list[Column]:
            if stop > len(cells()[0]):
                raise ValueError("its blocks differ in length")
            return [column(position).slice(start, stop) for position in positions]

        is_values = dataset.name.endswith("values")
        length = self._index_length() if is_values else len(cells()[0])
        return _Block(labels, read, length, 64 * len(labels))

    def _index_length(self) -> int:
        return self._axis("axis1" if "axis1_variety" in self.attrs else "index")[0].length


class _Cell(NamedTuple):
    """Where a column lies in each record."""

    label: str | None
    field: str
    position: int
    meaning: Meaning


class _TableFormat(_Format):
    """One compound dataset, with a field for the index and for each block."""

    def __init__(self, store: LinkedFiles, group: Hdf5Object) -> None:
        super().__init__(store, group)
        self._table, self._table_attrs = self.dataset("table")
        info = self.attrs.get("info") or {}
        self._info = {as_text(field): _with_text_keys(notes) for field, notes in info.items()}
        levels = self.attrs.get("levels")
        self._levels = [label(level) for level in levels] if isinstance(levels, list) else []

    def frame(self) -> _Frame:
        [(axis, index_field)] = self.attrs.get("index_cols")
        [(_, columns)] = self.attrs.get("non_index_axes")
        if axis != 0:
            raise ValueError("it is stored transposed; write it again without axes=")
        order = [label(column) for column in columns]
        cells = [
            cell for field in self.attrs.get("values_cols") for cell in self._cells(label(field))
        ]
        if not self._levels:
            return _Frame([self._index(label(index_field))], [self._block(cells)], order)
        # The levels of a MultiIndex are stored as columns.
        by_label = {cell.label: cell for cell in cells}
        index = [self._block([by_label[level]]) for level in self._levels]
        rest = self._block([cell for cell in cells if cell.label not in self._levels])
        return _Frame(index, [rest], [name for name in order if name not in self._levels])

    def _index(self, field: str) -> _Block:
        notes = self._info.get(field, {})
        kind = self._table_attrs.text(f"{field}_kind")
        if kind == "integer" and notes.get("freq") is not None:
            kind = _period_dtype(notes["freq"])
        missing = self._table_attrs.text(f"{field}_nan_rep", "nan") or None
        meaning = self._meaning(field, kind, missing)
        return self._block([_Cell(_name(notes.get("index_name")), field, 0, meaning)])

    def _cells(self, field: str) -> list[_Cell]:
        labels = [label(column) for column in self._table_attrs.get(f"{field}_kind")]
        if (self._table.dtype[field].shape or (1,)) != (len(labels),):
            raise ValueError(f"the field {field!r} does not have {len(labels)} columns")
        has_own = self.attrs.get("data_col_nan_rep") or (
            field in self._levels and self.attrs.get("mi_level_nan_rep")
        )
        own = self._table_attrs.text(f"{field}_nan_rep") or None
        missing = own if has_own else self.attrs.text("nan_rep", "nan")
        meaning = self._meaning(field, self._table_attrs.text(f"{field}_dtype"), missing)
        return [_Cell(name, field, position, meaning) for position, name in enumerate(labels)]

    def _meaning(self, field: str, kind: str, missing: str | None) -> Meaning:
        zone = self._info.get(field, {}).get("tz")
        return Meaning(kind, self.encoding, zone, missing, self._categories(field))

    def _block(self, cells: list[_Cell]) -> _Block:
        """These columns, which one pass over the records reads."""
        table = self._table

        def read(positions: Sequence[int], start: int, stop: int) -> list[Column]:
            wanted = [cells[position] for position in positions]
            fields = list({cell.field: None for cell in wanted})
            arrays = dict(zip(fields, table.fields(fields, start, stop), strict=True))
            return [x.meaning.column(_matrix(arrays[x.field])[:, x.position]) for x in wanted]

        size = sum(table.dtype[cell.field].base.itemsize for cell in cells)
        periods = _frequencies([cell.meaning for cell in cells])
        return _Block([cell.label for cell in cells], read, table.length, size, periods)

    def _categories(self, field: str) -> Column | None:
        node = self.store.find(self.group, f"meta/{field}/meta")
        if node is None:
            is_category = self._table_attrs.text(f"{field}_meta") == "category"
            return nulls(types.string, 0) if is_category else None
        if self.group.path.count("/meta/") > 1:
            raise ValueError("its categories have categories")
        return _TableFormat(self.store, node).frame().blocks[0].whole()


def _with_text_keys(notes: dict[Any, Any]) -> dict[str, Any]:
    return {as_text(name): value for name, value in notes.items()}


def _is_bitfield(dataset: Hdf5Dataset) -> bool:
    """PyTables stores booleans so."""
    return bool(dataset.store.get(dataset.node).id.get_type().get_class() == h5t.BITFIELD)


class Attributes:
    """An object's attributes. PyTables pickles each that is not a number or text."""

    def __init__(self, store: LinkedFiles, node: Hdf5Object) -> None:
        self._attrs = store.attrs(node)

    def __contains__(self, name: str) -> bool:
        return name in self._attrs

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._attrs:
            return default
        value = attribute_value(self._attrs, name)
        if isinstance(value, h5py.Empty):
            return ""
        if not isinstance(value, bytes):
            return value.item() if isinstance(value, np.generic) else value
        is_text = self._attrs.get_id(name).get_type().get_cset() == h5py.h5t.CSET_UTF8
        if not is_text and value.endswith(b".") and _PICKLE_START.match(value):
            return pickles.decode(value)
        return as_text(value)

    def text(self, name: str, default: str = "") -> str:
        value = self.get(name)
        return as_text(value) if isinstance(value, str | bytes) else default


@dataclass(frozen=True)
class Meaning:
    """What a stored array stands for. `kind` is pandas' name for its dtype or its kind of index.

    `missing` is the text that stands for a null, and `categories` what the integers are codes for.
    """

    kind: str
    encoding: str = "utf-8"
    zone: Any = None
    missing: str | None = None
    categories: Column | None = None

    def column(self, array: Array) -> Column:
        if array.dtype.hasobject:
            raise ValueError("it holds values of varying length that are not marked as a pickle")
        if self.categories is not None:
            return decoded(array, self.categories)
        if array.dtype.kind == "S":
            return self._text(array)
        if found := re.fullmatch(r"(datetime|timedelta)64(?:\[(\w+)(?:, (.+))?\])?", self.kind):
            return self._temporal(array, found[1], found[2] or "ns", self.zone or found[3])
        if frequency := frequency_of(self.kind):
            return read_ordinals(frequency, array.astype(np.int64, casting="safe"))
        if self.kind == "date":
            days = array.astype(np.int32, casting="same_kind") - _ORDINAL_OF_1970
            return FixedColumn(types.date, days)
        return column_of(array != 0 if self.kind == "bool" else array)

    def _temporal(self, array: Array, family: str, unit: str, zone: Any) -> Column:
        if unit not in types.TICKS_PER_SECOND:
            raise ValueError(f"its time unit, {unit!r}, is unknown")
        ticks = array.astype(np.int64, casting="safe")
        valid = ticks != _NAT
        is_duration = family == "timedelta"
        kind = (
            types.Duration(unit) if is_duration else types.Timestamp(unit, zone and zone_name(zone))
        )
        return FixedColumn(kind, np.where(valid, ticks, 0), None if valid.all() else valid)

    def _text(self, array: Array) -> Column:
        column = column_of(array)
        if self.encoding.lower().replace("-", "").replace("_", "") not in ("utf8", "ascii"):
            cells = [cell.decode(self.encoding) for cell in array.tolist()]
            column = from_python(cells, types.string)
        if self.missing is None:
            return column
        valid = array != self.missing.encode(self.encoding)
        return column if valid.all() else column.with_validity(valid)


def decoded(codes: Array, categories: Column) -> Column:
    """The categories that these codes pick; -1 is null."""
    rows = codes.astype(np.int64, casting="safe")
    if len(rows) and not -1 <= rows.min() <= rows.max() < len(categories):
        raise ValueError("a code is outside its categories")
    if isinstance(categories, BytesColumn) and len(categories):
        categories = encode(categories)
    return take(categories, rows, nullable=True)


def _period_dtype(offset: Any) -> str:
    """The name of an index's dtype, from the pickled offset that is its frequency."""
    base = _OFFSETS.get(getattr(offset, "name", "").rpartition(".")[2])
    match base, getattr(offset, "arguments", None):
        case "Y" | "Q" | "W" as unit, (int(count), _, int(anchor)):
            base = anchored_frequency(unit, anchor)
        case str(unit), (int(count), *_) if unit not in ("Y", "Q", "W"):
            pass
        case _:
            return "period[]"
    return f"period[{count if count > 1 else ''}{base}]"


def _frequencies(meanings: Sequence[Meaning]) -> dict[int, str]:
    found = enumerate(frequency_of(meaning.kind) for meaning in meanings)
    return {position: frequency for position, frequency in found if frequency is not None}


def warn_of_periods(where: str, name: str) -> None:
    message = f"{where}: column {name!r} holds pandas periods of unknown frequency"
    warnings.warn(f"{message}, which are read as their ordinals", TabularWarning, stacklevel=2)
