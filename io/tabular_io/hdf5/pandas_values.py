"""The attributes and the arrays of a pandas store, as values and columns."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.errors import TabularWarning
from tabular.jit import Array
from tabular_io.hdf5 import pickles
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.hdf5.pickles import as_text, zone_name
from tabular_io.tensor_tables.arrays import column_of

_NAT = np.iinfo(np.int64).min
_ORDINAL_OF_1970 = 719_163
_PICKLE_START = re.compile(rb"N\.|[(\x80]|[IFLV].*\n|S['\"]|c[\w.]+\n", re.DOTALL)


class Attributes:
    """An object's attributes. PyTables pickles each that is not a number or text."""

    def __init__(self, store: LinkedFiles, node: Hdf5Object) -> None:
        self._attrs = store.attrs(node)

    def __contains__(self, name: str) -> bool:
        return name in self._attrs

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._attrs:
            return default
        value = self._attrs[name]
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


def warn_of_periods(where: str, name: str) -> None:
    message = f"{where}: column {name!r} holds pandas periods, which are read as their ordinals"
    warnings.warn(f"{message}, counted from 1970", TabularWarning, stacklevel=2)
