"""Narwhals' compliant frame and series, through which scikit-learn, plotly and altair see ours.

Picking rows and columns is done here, so that a split of a frame is a frame. All the rest is left
to Narwhals' own pyarrow backend.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from inspect import ismethod
from typing import Any, Self

import narwhals

from tabular.frame.eager import Frame
from tabular.frame.series import Series


class _Adapter:
    _ours: Any
    _arrow: Any

    def __init__(self, version: Any = None, **known: Any) -> None:
        """It takes `_ours` or `_arrow`, and makes the other when that is first needed."""
        self.__dict__.update(known, _version=version)

    def _with_version(self, version: Any) -> Self:
        return type(self)(version, _ours=self._ours)

    def __len__(self) -> int:
        return len(self._ours)

    def __getattr__(self, name: str) -> Any:
        if name in ("_ours", "_arrow"):
            raise AttributeError(name)
        member = getattr(self._arrow, name)
        return _delegate(name).__get__(self) if ismethod(member) else member


def _delegate(name: str) -> Callable[..., Any]:
    def method(self: _Adapter, *args: Any, **kwargs: Any) -> Any:
        named = {key: _in_arrow(value) for key, value in kwargs.items()}
        result = getattr(self._arrow, name)(*map(_in_arrow, args), **named)
        # A series stays adapted, since Arrow's own would not take ours as an operand.
        is_series = hasattr(result, "__narwhals_series__")
        return NarwhalsSeries(self._version, _arrow=result) if is_series else result

    return method


def _in_arrow(value: Any) -> Any:
    return value._arrow if isinstance(value, _Adapter) else value


def _as_key(key: Any) -> Any:
    return key.native if hasattr(key, "__narwhals_series__") else key


class NarwhalsFrame(_Adapter):
    _ours: Frame

    @cached_property
    def _arrow(self) -> Any:
        table = narwhals.from_native(self._ours.to_arrow())
        return table._compliant_frame._with_version(self._version)

    def __narwhals_dataframe__(self) -> Self:
        return self

    @property
    def _native_frame(self) -> Frame:
        return self._ours

    @property
    def columns(self) -> list[str]:
        return self._ours.columns

    @property
    def shape(self) -> tuple[int, int]:
        return self._ours.shape

    def __getitem__(self, key: tuple[Any, Any]) -> NarwhalsFrame:
        rows, columns = map(_as_key, key)
        return NarwhalsFrame(self._version, _ours=self._ours[rows, columns])

    def get_column(self, name: str) -> NarwhalsSeries:
        return NarwhalsSeries(self._version, _ours=self._ours.get_column(name))


class NarwhalsSeries(_Adapter):
    @cached_property
    def _arrow(self) -> Any:
        return NarwhalsFrame(self._version, _ours=self._ours.to_frame())._arrow.get_column(
            self._ours.name
        )

    @cached_property
    def _ours(self) -> Series:
        return Series(self._arrow.name, self._arrow.native)

    def __narwhals_series__(self) -> Self:
        return self

    @property
    def native(self) -> Series:
        return self._ours

    def __getitem__(self, rows: Any) -> NarwhalsSeries:
        return NarwhalsSeries(self._version, _ours=self._ours[_as_key(rows)])

    # Python finds these on the class, or on `object`, and never asks `__getattr__`.
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__, __iter__, __contains__, __invert__ = (
        _delegate(f"__{name}__")
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "iter", "contains", "invert")
    )
