"""Cast errors: a value that cannot be converted raises, or under TRY_CAST becomes null."""

from __future__ import annotations

from typing import NamedTuple

from tabular.column import Column, types
from tabular.column.broadcast import first_failure
from tabular.column.nested_parts import masked
from tabular.column.to_python import to_python
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.scalar.int128 import Rounding
from tabular.jit import Array

OUT_OF_RANGE = "it is out of range"
_LONGEST_SHOWN = 80


class CastMode(NamedTuple):
    strict: bool
    rounding: bool

    @property
    def nearest(self) -> int:
        """The `Rounding` for a result that is always the nearest one."""
        return int(Rounding.HALF_AWAY if self.rounding else Rounding.HALF_EVEN)

    def whole(self, otherwise: Rounding = Rounding.TOWARD_ZERO) -> int:
        """The `Rounding` for a result that is the nearest one only on request."""
        return int(Rounding.HALF_AWAY if self.rounding else otherwise)


def settled(
    source: Column, result: Column, converted: Array, mode: CastMode, reason: str = OUT_OF_RANGE
) -> Column:
    """`result`, once the rows that were not `converted` have raised or become null."""
    row = first_failure(converted, source.valid)
    if row is None:
        return result
    if mode.strict:
        raise failure(source, row, result.type, reason)
    return masked(result, converted)


def failure(source: Column, row: int, kind: DataType, reason: str) -> ComputeError:
    return ComputeError(
        f"cannot cast the {source.type} {shown(source, row)} to {kind}: {reason}\n"
        "To get a null for such values, cast with strict=False (TRY_CAST in SQL)."
    )


def shown(column: Column, row: int) -> str:
    """One value, short enough for a message."""
    (value,) = to_python(column.slice(row, row + 1))
    if isinstance(column.type, types.Decimal):
        return f"{value:f}"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 1] + "…"
