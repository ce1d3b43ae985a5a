"""The six ways in which a column is laid out in tensors.

Columns are immutable, and their tensors contiguous and read-only. The constructors take over the
arrays given to them and trust them: whoever reads a file checks its offsets and codes first.
Under a null a row's contents are arbitrary, but its offsets and its code are still in range.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.jit import Array
from tabular.tensors.tensor import Tensor, adopt, row_slice


def _held(data: Tensor | Array) -> Tensor:
    return data if isinstance(data, Tensor) else adopt(data, False)


class Column:
    """Rows of one type. `validity` is False at a null, and may be None if there is none.

    It is abstract, but no `ABC`, for which `isinstance` is several times as slow.
    """

    def __init__(self, kind: DataType, length: int, validity: Tensor | Array | None) -> None:
        self.type = kind
        self.length = length
        self.validity = None if validity is None else _held(validity)

    def __len__(self) -> int:
        return self.length

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.length} {self.type}>"

    @property
    def valid(self) -> Array | None:
        """The validity as a host array, ready for a kernel."""
        return None if self.validity is None else self.validity.numpy()

    @property
    def null_count(self) -> int:
        return 0 if (valid := self.valid) is None else self.length - int(np.count_nonzero(valid))

    @property
    def nbytes(self) -> int:
        """The memory that these rows take."""
        return self._data_bytes() + (0 if self.validity is None else self.length)

    def with_validity(self, validity: Tensor | Array | None) -> Self:
        """The same rows with other nulls."""
        if validity is None and self.validity is None:
            return self
        column = object.__new__(type(self))
        column.__dict__.update(self.__dict__)
        column.validity = None if validity is None else _held(validity)
        return column

    def slice(self, start: int, stop: int) -> Self:
        """Rows `start` up to `stop`, with no copy. `stop` may be past the end."""
        stop = stop if stop < self.length else self.length
        start = start if start < stop else stop
        if stop - start == self.length:
            return self
        column = object.__new__(type(self))
        column.__dict__.update(self.__dict__, length=stop - start)
        if self.validity is not None:
            column.validity = row_slice(self.validity, start, stop)
        column._narrow(start, stop)
        return column

    def _narrow(self, start: int, stop: int) -> None:
        """Cut a fresh copy's own tensors down to a slice."""
        raise NotImplementedError

    def _data_bytes(self) -> int:
        raise NotImplementedError


class FixedColumn(Column):
    """Numbers, dates, decimals or tensor cells: row `i` is `values[i]`; see `fixed_layout`."""

    def __init__(
        self, kind: DataType, values: Tensor | Array, validity: Tensor | Array | None = None
    ) -> None:
        self.values = _held(values)
        super().__init__(kind, self.values.shape[0], validity)

    def _narrow(self, start: int, stop: int) -> None:
        self.values = row_slice(self.values, start, stop)

    def _data_bytes(self) -> int:
        return self.values.nbytes


class SpanColumn(Column):
    """Row `i` spans `offsets[i]` to `offsets[i + 1]`. Offsets are int64 and need not start at 0."""

    def __init__(
        self, kind: DataType, offsets: Tensor | Array, validity: Tensor | Array | None
    ) -> None:
        self.offsets = _held(offsets)
        super().__init__(kind, self.offsets.shape[0] - 1, validity)

    @property
    def span(self) -> tuple[int, int]:
        """Where the first row starts and the last one ends."""
        offsets = self.offsets.numpy()
        return int(offsets[0]), int(offsets[-1])

    def _narrow(self, start: int, stop: int) -> None:
        self.offsets = row_slice(self.offsets, start, stop + 1)


class BytesColumn(SpanColumn):
    """Strings, which are valid UTF-8, or binary: each row is a span of the uint8 `data`."""

    def __init__(
        self,
        kind: DataType,
        offsets: Tensor | Array,
        data: Tensor | Array,
        validity: Tensor | Array | None = None,
    ) -> None:
        super().__init__(kind, offsets, validity)
        self.data = _held(data)

    def _data_bytes(self) -> int:
        start, stop = self.span
        return self.offsets.nbytes + stop - start


class ListColumn(SpanColumn):
    """Lists, or maps as lists of key and value: each row is a span of `items`."""

    type: types.List | types.Map

    def __init__(
        self,
        kind: types.List | types.Map,
        offsets: Tensor | Array,
        items: Column,
        validity: Tensor | Array | None = None,
    ) -> None:
        super().__init__(kind, offsets, validity)
        self.items = items

    def _data_bytes(self) -> int:
        return self.offsets.nbytes + self.items.slice(*self.span).nbytes


class DictionaryColumn(Column):
    """Repetitive strings or binary: row `i` is `dictionary[codes[i]]`.

    Codes are int32. The dictionary has no nulls and no repeats, is in no particular order, may
    have entries that no row uses, and is empty only if the column is.
    """

    def __init__(
        self, codes: Tensor | Array, dictionary: BytesColumn, validity: Tensor | Array | None = None
    ) -> None:
        self.codes = _held(codes)
        self.dictionary = dictionary
        super().__init__(dictionary.type, self.codes.shape[0], validity)

    def _narrow(self, start: int, stop: int) -> None:
        self.codes = row_slice(self.codes, start, stop)

    def _data_bytes(self) -> int:
        return self.codes.nbytes + self.dictionary.nbytes


class StructColumn(Column):
    """A column for each field. A field's row under a null struct need not be null itself."""

    type: types.Struct

    def __init__(
        self, fields: Mapping[str, Column], length: int, validity: Tensor | Array | None = None
    ) -> None:
        self.fields = dict(fields)
        kind = types.Struct({name: field.type for name, field in fields.items()})
        super().__init__(kind, length, validity)

    @recursive
    def _narrow(self, start: int, stop: int) -> None:
        self.fields = {name: field.slice(start, stop) for name, field in self.fields.items()}

    @recursive
    def _data_bytes(self) -> int:
        return sum(field.nbytes for field in self.fields.values())


class NullColumn(Column):
    """Rows of the null type. Its validity is all False, so that it needs no special care."""

    def __init__(self, length: int) -> None:
        super().__init__(types.null, length, np.zeros(length, np.bool_))

    def with_validity(self, validity: Tensor | Array | None) -> Self:
        return self

    def _narrow(self, start: int, stop: int) -> None:
        """It has nothing but its validity."""

    def _data_bytes(self) -> int:
        return 0


@recursive
def nulls(kind: DataType, length: int) -> Column:
    """A column of this type in which every row is null."""
    validity = np.zeros(length, np.bool_) if length else None
    if layout := types.fixed_layout(kind):
        return FixedColumn(kind, np.zeros((length, *layout[1]), layout[0].numpy), validity)
    if isinstance(kind, types.Struct):
        fields = {name: nulls(field, length) for name, field in kind.fields}
        return StructColumn(fields, length, validity)
    if kind is types.null:
        return NullColumn(length)
    offsets = np.zeros(length + 1, np.int64)
    if isinstance(kind, types.List | types.Map):
        return ListColumn(kind, offsets, nulls(kind.item, 0), validity)
    return BytesColumn(kind, offsets, np.zeros(0, np.uint8), validity)


def valid_in_all(*masks: Array | None) -> Array | None:
    """The validity of rows that need each of these. A mask of one row stands for every row."""
    present = [mask for mask in masks if mask is not None]
    while len(present) > 1:
        present.append(present.pop() & present.pop())
    return present[0] if present else None
