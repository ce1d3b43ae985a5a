"""Converting a column to another type.

A value that is out of range or cannot be read raises a `ComputeError`, or with `strict=False`
becomes null. Inside a list or a struct only that part does; a tensor cell or a map goes whole.

| From | To | Without `rounding` | With it |
|---|---|---|---|
| float | integer | toward zero | nearest, halves to even |
| decimal | integer | toward zero | nearest, halves away from zero |
| text with a fraction | integer | fails | nearest, halves away from zero |
| float, decimal, text | decimal | nearest, halves to even | nearest, halves away from zero |
| timestamp | coarser unit | down | nearest, halves away from zero |
| duration | coarser unit | toward zero | nearest, halves away from zero |

Adding, changing or dropping a time zone keeps the ticks. A date, a time of day and text without an
offset are as the clocks in the timestamp's zone show them.
"""

from __future__ import annotations

from tabular.column import Column
from tabular.dtypes import DataType
from tabular.functions.scalar.cast.failures import CastMode
from tabular.functions.scalar.cast.routes import check_cast, convert

__all__ = ["cast", "check_cast"]


def cast(column: Column, kind: DataType, *, strict: bool = True, rounding: bool = False) -> Column:
    """The column's values in another type.

    >>> from tabular import dtypes
    >>> from tabular.column.from_python import from_python
    >>> from tabular.column.to_python import to_python
    >>> to_python(cast(from_python(["7", "x", "300"]), dtypes.uint8, strict=False))
    [7, None, None]
    """
    if column.type == kind:
        return column
    check_cast(column.type, kind)
    return convert(column, kind, CastMode(strict, rounding))
