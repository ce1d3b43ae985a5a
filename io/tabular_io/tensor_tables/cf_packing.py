"""The CF conventions for packed and missing values, which netCDF and Zarr share.

Unlike in xarray, integers with gaps stay integers, and `valid_range` is applied.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from tabular.column import Column
from tabular.devices.cpu import CPU, empty
from tabular.errors import TabularWarning
from tabular.jit import Array, kernel
from tabular.jit.language import select, type_of
from tabular_io.tensor_tables.arrays import column_of

SCALING = {"scale_factor": 1, "add_offset": 0}
FILLS = ("_FillValue", "missing_value")
RANGES = ("valid_range", "valid_min", "valid_max")
#: What netCDF leaves where nothing was written. Bytes have too few values to spare one.
DEFAULT_FILLS = {
    "int16": -(2**15) + 1,
    "int32": -(2**31) + 1,
    "int64": -(2**63) + 2,
    "uint16": 2**16 - 1,
    "uint32": 2**32 - 1,
    "uint64": 2**64 - 2,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}


def is_packable(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize <= 8 and "enum" not in (dtype.metadata or ())


class Packing:
    """How the stored numbers of one variable give its values. Bad attrs raise `ValueError`.

    `default_fill` and `ranges` say whether netCDF's default fill value, and values outside the
    valid range, are missing. Given the variable's `name`, it warns of the latter.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        attrs: Mapping[str, Any],
        *,
        default_fill: bool,
        ranges: bool,
        name: str | None = None,
    ) -> None:
        self._name = name
        self._as_written = dtype.newbyteorder("=")
        self._stored = _signedness(self._as_written, attrs)
        self._factors = _factors(self._stored, attrs)
        self._fills = [fill for key in FILLS for fill in self._as_stored(attrs.get(key))]
        self._low, self._high = self._range(attrs if ranges else {})
        limits = (self._low, self._high) != (None, None)
        #: The dtype of `array`'s results. Only a float can show a gap there.
        self.dtype = self._stored
        if self._factors is not None:
            self.dtype = self._factors.dtype
        elif not self._is_float and (self._fills or limits):
            self.dtype = np.promote_types(self._stored, np.float32)
        if default_fill and "_FillValue" not in attrs and dtype.name in DEFAULT_FILLS:
            self._fills += self._as_stored(DEFAULT_FILLS[dtype.name])

    def column(self, stored: Array, whole_cells: bool = False) -> Column:
        """A row for each index of the first axis. A gap is a null, or NaN inside a cell.

        With `whole_cells`, or in integers that declare no gaps, a cell of only gaps is a null.
        """
        if stored.ndim > 1 and self.dtype.kind == "f" and not whole_cells:
            return column_of(self.array(stored))
        stored = self._viewed(stored)
        missing = self._missing(stored, self._fills)
        column = column_of(self._unpacked(stored, missing) if self._is_float else stored)
        if missing is None:
            return column
        return column.with_validity(np.asarray(~missing.reshape(len(stored), -1).all(axis=1)))

    def array(self, stored: Array) -> Array:
        """The values in `dtype`, with NaN in the gaps."""
        stored = self._viewed(stored)
        if self.dtype.kind != "f":
            return stored
        missing = self._missing(stored, [fill for fill in self._fills if fill == fill])
        if not self._is_float and stored.itemsize == 8:
            present = stored if missing is None else stored[~missing]
            if max(int(present.max(initial=0)), -int(present.min(initial=0))) > 2**53:
                raise ValueError("its gaps need NaN, and a float would round its integers")
        return self._unpacked(stored, missing)

    def describe(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attrs for the values, such that applying them once more changes nothing."""
        restated = dict(attrs)
        if self._factors is None and self._stored == self._as_written:
            return restated
        restated.pop("_Unsigned", None)
        for name in attrs.keys() & FILLS:
            if fills := [self._harmless(fill) for fill in self._as_stored(attrs[name])]:
                restated[name] = _shaped_like(attrs[name], np.array(fills))
        for name in attrs.keys() & RANGES:
            if not self._is_unpacked(attrs[name]) and (ends := self._as_stored(attrs[name])):
                values = np.array(ends)
                values = self._unpacked(values, None) if self._is_float else values
                restated[name] = _shaped_like(attrs[name], np.sort(values))
        if self._factors is not None:
            given = attrs.get("scale_factor", attrs.get("add_offset"))
            for name, neutral in SCALING.items():
                restated[name] = _shaped_like(given, np.array([neutral], self.dtype))
        return restated

    @property
    def _is_float(self) -> bool:
        return self._factors is not None or self._stored.kind == "f"

    def _viewed(self, stored: Array) -> Array:
        return np.asarray(stored, self._as_written, order="C").view(self._stored)

    def _missing(self, stored: Array, fills: list[Any]) -> Array | None:
        masks = [stored == fill if fill == fill else np.isnan(stored) for fill in set(fills)]
        missing = np.asarray(reduce(np.logical_or, masks or [False]))
        for is_beyond, bound in (np.less, self._low), (np.greater, self._high):
            if bound is not None and (outside := is_beyond(stored, bound) & ~missing).any():
                missing = missing | outside
                self._warn_of_range()
        return missing if missing.any() else None

    def _warn_of_range(self) -> None:
        """Many files state a wrong range. The text names no file, so that a glob warns once."""
        if self._name is not None:
            message = (
                f"the variable {self._name!r} has values outside its valid range, which are read "
                "as missing; to keep them, use from_xarray(xarray.open_dataset(path))"
            )
            warnings.warn(message, TabularWarning, stacklevel=1)

    def _unpacked(self, stored: Array, missing: Array | None) -> Array:
        if self._factors is None:
            values = stored.astype(self.dtype, copy=False)
            return values if missing is None else np.where(missing, np.nan, values)
        stored = stored.astype(np.float32) if stored.dtype == np.float16 else stored
        out = empty(stored.shape, self.dtype)
        CPU.launch(_unpack, out.size, stored, missing, self._factors, out)
        return out

    def _as_stored(self, value: Any) -> list[Any]:
        """Those of an attr's numbers that the variable could hold."""
        if self._stored.kind == "f":
            with np.errstate(over="ignore"):
                return list(_numbers(value).astype(self._stored))
        found = []
        for number in _numbers(value).tolist():
            for dtype in (self._stored, self._as_written):
                if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number % 1 == 0:
                    found.append(np.array(int(number), dtype).view(self._stored)[()])
                    break
        return found

    def _is_unpacked(self, bound: Any) -> bool:
        """Against the conventions, many files give the range of packed integers as floats."""
        is_float = _numbers(bound).dtype.kind == "f"
        return is_float and self._factors is not None and self._stored.kind != "f"

    def _range(self, attrs: Mapping[str, Any]) -> tuple[Any, Any]:
        pair = _numbers(attrs.get("valid_range"))
        given = pair if len(pair) == 2 else [attrs.get("valid_min"), attrs.get("valid_max")]
        low, high = (self._bound(_numbers(bound)) for bound in given)
        if (
            self._factors is not None
            and self._factors[0] < 0
            and any(map(self._is_unpacked, given))
        ):
            low, high = high, low
        return (None, None) if None not in (low, high) and low > high else (low, high)

    def _bound(self, bound: Array) -> Any:
        if len(bound) != 1:
            return None
        if self._factors is not None and self._is_unpacked(bound):
            with np.errstate(all="ignore"):
                return np.rint((np.float64(bound[0]) - self._factors[1]) / self._factors[0])
        return (*self._as_stored(bound), bound.item())[0]

    def _harmless(self, fill: Any) -> Any:
        """The fill value, or NaN if an unpacked value might equal it."""
        if self._factors is None:
            return fill
        if self._stored.kind != "f":
            limits = np.iinfo(self._stored)
            ends = np.array([limits.min, limits.max], float) * self._factors[0] + self._factors[1]
            if not ends.min() <= fill <= ends.max():
                return self.dtype.type(fill)
        return self.dtype.type(np.nan)


def _numbers(value: Any) -> Array:
    """An attr as a vector of numbers, which some programs write as text; empty if it is none."""
    items = np.ravel([] if value is None else value)
    if items.dtype.kind in "iuf":
        return items
    with suppress(ValueError, TypeError):
        return items.astype(np.float64)
    return np.zeros(0)


def _shaped_like(attr: Any, values: Array) -> Any:
    return values if np.ndim(attr) else values[0].item()


def _signedness(dtype: np.dtype[Any], attrs: Mapping[str, Any]) -> np.dtype[Any]:
    """Classic netCDF has no unsigned types, so an attr says that the bits are meant so."""
    said = "".join(map(str, np.ravel(attrs.get("_Unsigned", "")))).lower()
    bounds = _numbers(attrs.get("valid_range"))
    if not said and dtype == np.int8 and len(bounds) == 2 and 0 <= bounds[0] < 128 <= bounds[1]:
        said = "false" if bounds.dtype.kind == "f" else "true"
    kind = {"true": "u", "false": "i"}.get(said)
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _factors(stored: np.dtype[Any], attrs: Mapping[str, Any]) -> Array | None:
    """The scale and the offset, in the dtype of the values; None if they change nothing."""
    given = {name: _numbers(attrs[name]) for name in SCALING if name in attrs}
    for name, numbers in given.items():
        if len(numbers) != 1 or not math.isfinite(numbers[0]):
            raise ValueError(f"its {name} is {attrs[name]!r:.40}, not one number")
    factors = [given[name].item() if name in given else x for name, x in SCALING.items()]
    if factors == [*SCALING.values()]:
        return None
    is_single = "scale_factor" in given and all(x.dtype == np.float32 for x in given.values())
    return np.array(factors, np.promote_types(stored, np.float32) if is_single else np.float64)


@kernel
def _unpack(
    start: int, stop: int, stored: Array, missing: Array | None, factors: Array, out: Array
) -> None:
    scale, offset = factors[0], factors[1]
    for i in range(start, stop):
        value = type_of(out)(stored[i]) * scale + offset
        out[i] = value if missing is None else select(missing[i], type_of(out)(math.nan), value)
