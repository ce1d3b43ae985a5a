"""User-defined functions (UDFs) and models, which the engine calls as black boxes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.layouts import nulls
from tabular.column.take import take
from tabular.dtypes import DataType, int64
from tabular.functions.scalar.arguments import spread
from tabular.functions.scalar.definition import function as declare
from tabular.jit import Array


class UserFunction(ABC):
    """A function of each row. Two that compare equal give the same values, so only one is run."""

    type: DataType
    #: Whether a row with a null argument is null, and is not passed to the function.
    skips_nulls: bool
    #: The names of its results, if one run can give more. Several make a struct.
    outputs: tuple[str, ...] = ()

    @abstractmethod
    def run(self, columns: Sequence[Column], rows: Array | None) -> Column:
        """The result for one or more rows. `rows` has their numbers in the frame, if known."""

    @property
    def family(self) -> Hashable:
        """The same for functions that differ only in their `outputs`."""
        return self

    def merge(self, other: Self) -> Self:
        """The function that has the outputs of both."""
        return self


@declare(
    "user.call",
    lambda *kinds, function: function.type,
    keeps_nulls=False,
    can_fail=True,
    is_parallel=True,
    inflates=True,
)
def call(wanted: Column, *arguments: Column, function: UserFunction) -> Column:
    """The function's result in the rows where `wanted`, true or the row's number, is not null.

    A `when` guards a call by making its first argument null. Since that is `wanted`, the function
    sees no null but the user's own.
    """
    length = row_count(wanted, *arguments)
    valid = joint_validity(wanted, *(arguments if function.skips_nulls else ()))
    kept = None if valid is None or valid.all() else np.flatnonzero(valid)
    if not length or (kept is not None and not len(kept)):
        return nulls(function.type, length)
    whole = [spread(x, length) for x in (wanted, *arguments)]
    numbers, *columns = whole if kept is None else [take(x, kept) for x in whole]
    assert isinstance(numbers, FixedColumn)
    result = function.run(columns, numbers.values.numpy() if numbers.type is int64 else None)
    if kept is None:
        return result
    places = np.full(length, -1)
    places[kept] = np.arange(len(kept))
    return take(result, places, nullable=True)
