"""Arguments of one row, which stand for every row of a function's other arguments."""

from __future__ import annotations

import numpy as np

from tabular.column import Column
from tabular.column.layouts import valid_in_all
from tabular.jit import Array


def row_count(*columns: Column | Array) -> int:
    """The length of a function's result."""
    return next((len(column) for column in columns if len(column) != 1), 1)


def row_step(column: Column) -> int:
    """What a kernel multiplies a row number by: 0 for a single row, else 1."""
    return int(len(column) != 1)


def joint_validity(*columns: Column) -> Array | None:
    """Where none of the arguments is null, for every row of the result."""
    if any(len(column) == 1 and column.null_count for column in columns):
        return np.zeros(row_count(*columns), np.bool_)
    return valid_in_all(*(column.valid for column in columns if len(column) != 1))


def first_failure(succeeded: Array, valid: Array | None) -> int | None:
    """The first row that failed, leaving out the arbitrary contents of null rows."""
    if succeeded.all():
        return None
    excused = succeeded if valid is None else succeeded | ~valid
    return None if excused.all() else int(excused.argmin())
