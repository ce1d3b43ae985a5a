"""Parser dispatch: which suits a type, and which might take a cell that another has refused."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.jit import i128, scalar_type
from tabular_io.cell_shapes import DIGITS_AS_ONES, may_be_moment, may_be_number
from tabular_io.csv.convert import fast
from tabular_io.csv.convert.cell_loop import CellOptions, Method
from tabular_io.csv.settings import Settings

_FAST: dict[DataType, Method] = {
    dtypes.int64: fast.INTEGERS,
    dtypes.float64: fast.FLOATS,
    dtypes.float32: fast.SINGLES,
    dtypes.bool_: fast.BOOLS,
    types.date: fast.DATES,
    types.time: fast.TIMES,
}


class Probe(NamedTuple):
    """A way to gather statistics about a column."""

    method: Method
    options: CellOptions


FIRST_PROBE = Probe(fast.INTEGERS, CellOptions())


def fast_method(kind: DataType) -> Method | None:
    """The fast parser of a type, which gathers statistics as it goes."""
    if isinstance(kind, types.Timestamp):
        return fast.TIMESTAMPS
    if isinstance(kind, DType) and kind not in _FAST:
        return fast.integer_method(scalar_type(kind.name))
    return _FAST.get(kind)


def full_method(kind: DataType) -> Method:
    """The full parser of a type, which takes every spelling."""
    if kind is dtypes.bool_:
        return fast.BOOLS
    if types.is_temporal(kind):
        from tabular_io.csv.convert import locale_dates

        if isinstance(kind, types.Timestamp):
            return locale_dates.TIMESTAMPS
        return locale_dates.DATES if kind is types.date else locale_dates.TIMES
    from tabular_io.csv.convert.locale_numbers import converter

    return converter(scalar_type(kind.name) if isinstance(kind, DType) else i128)


def number_probe(settings: Settings, declared: bool = False) -> Probe:
    from tabular_io.csv.convert.locale_numbers import PROBE

    point = ord(settings.decimal) if settings.decimal else 0
    return Probe(PROBE, CellOptions(point, settings.marks, declared=int(declared)))


def datetime_probe() -> Probe:
    from tabular_io.csv.convert.locale_dates import PROBE

    return Probe(PROBE, CellOptions())


def declared_probe(kind: DataType, settings: Settings) -> Probe | None:
    """How to learn the spelling of a column whose type is known; None if there is no choice."""
    if kind in (dtypes.bool_, types.time) or types.is_text(kind):
        return None
    return datetime_probe() if types.is_temporal(kind) else number_probe(settings, True)


def probes_for(cell: bytes, settings: Settings) -> Iterator[Probe]:
    """The probes that might take a cell, cheapest first. If it is not text, one of them will."""
    shape = cell.translate(DIGITS_AS_ONES).strip(b" \t")
    classify = _classify_cached if len(shape) < 40 else _classify
    cheapest, is_number, is_datetime = classify(shape, settings.decimal)
    if cheapest:
        yield cheapest
    if is_number:
        yield number_probe(settings)
    if is_datetime:
        yield datetime_probe()


def _classify(shape: bytes, decimal: str | None) -> tuple[Probe | None, bool, bool]:
    """A fast probe for a cell, whether it may be a number, and whether a date or time."""
    cell = shape.decode(errors="replace")
    is_number = may_be_number(cell) and not re.match("[-+]?0[01]", cell)
    cheapest: Probe | None
    if cell.lower() in ("true", "false"):
        cheapest = Probe(fast.BOOLS, CellOptions())
    elif is_number:
        point = decimal or ("," if "," in cell and "." not in cell else ".")
        cheapest = Probe(fast.FLOATS, CellOptions(ord(point)))
    elif re.match("[01]{4}-[01]{2}-[01]{2}", cell):
        cheapest = Probe(fast.DATES if len(cell) == 10 else fast.TIMESTAMPS, CellOptions())
    else:
        cheapest = Probe(fast.TIMES, CellOptions()) if re.match("[01]{2}:[01]{2}", cell) else None
    return cheapest, is_number, may_be_moment(cell)


_classify_cached = lru_cache(1024)(_classify)
