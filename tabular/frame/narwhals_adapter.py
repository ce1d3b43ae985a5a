"""Narwhals' compliant frame and series, through which scikit-learn, plotly and altair see ours.

Picking rows and columns is done here, so that a split of a frame is a frame. All the rest is left
to Narwhals' own pyarrow backend, and gives pyarrow's objects.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import ismethod
from typing import Any, Self

import narwhals

from tabular.caching import cached_property
from tabular.column import types


class _Adapter:
    def __init__(self, ours: Any, version: Any = None) -> None:
        self._ours, self._version = ours, version

    def _with_version(self, version: Any) -> Self:
        return type(self)(self._ours, version)

    def __len__(self) -> int:
        return len(self._ours)

    def __getattr__(self, name: str) -> Any:
        if name in ("_ours", "_arrow"):
            raise AttributeError(name)
        member = getattr(self._arrow, name)
        return partial(_delegate(name), self) if ismethod(member) else member


def _delegate(name: str) -> Callable[..., Any]:
    def method(self: _Adapter, *args: Any, **kwargs: Any) -> Any:
        named = {key: _in_arrow(value) for key, value in kwargs.items()}
        return getattr(self._arrow, name)(*map(_in_arrow, args), **named)

    return method


def _in_arrow(value: Any) -> Any:
    return value._arrow if isinstance(value, _Adapter) else value


def _as_key(key: Any) -> Any:
    return key.to_list() if hasattr(key, "__narwhals_series__") else key


class NarwhalsFrame(_Adapter):
    @cached_property
    def _arrow(self) -> Any:
        table = narwhals.from_native(self._ours.to_arrow())
        return table._compliant_frame._with_version(self._version)

    def __narwhals_dataframe__(self) -> Self:
        return self

    @property
    def _native_frame(self) -> Any:
        return self._ours

    @property
    def columns(self) -> Any:
        return self._ours.columns

    @property
    def shape(self) -> Any:
        return self._ours.shape

    def __getitem__(self, key: tuple[Any, Any]) -> NarwhalsFrame:
        rows, columns = map(_as_key, key)
        return NarwhalsFrame(self._ours[rows, columns], self._version)

    def get_column(self, name: str) -> Any:
        series = NarwhalsSeries(self._ours.get_column(name), self._version)
        # A text vectoriser iterates over its column, and pyarrow's scalars are no `str`.
        return series if series.native.dtype is types.string else series._arrow


class NarwhalsSeries(_Adapter):
    @cached_property
    def _arrow(self) -> Any:
        frame = NarwhalsFrame(self._ours.to_frame(), self._version)
        return frame._arrow.get_column(self._ours.name)

    def __narwhals_series__(self) -> Self:
        return self

    @property
    def native(self) -> Any:
        return self._ours

    def __getitem__(self, rows: Any) -> NarwhalsSeries:
        return NarwhalsSeries(self._ours[_as_key(rows)], self._version)

    def alias(self, name: str) -> NarwhalsSeries:
        # plotly renames a series and compares it with a column, which only an adapter can unwrap.
        return NarwhalsSeries(self._ours.alias(name), self._version)

    # Python finds these on the class, or on `object`, and never asks `__getattr__`.
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__, __iter__, __contains__, __invert__ = (
        _delegate(f"__{name}__")
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "iter", "contains", "invert")
    )
