"""How an aggregate function is declared: its types, its properties and its forms.

The planner, SQL, the spiller, the cluster, the windows and the devices all read the declaration.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from tabular import dtypes
from tabular.column import Column, types
from tabular.column.vectors import NARROW_DIGITS
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.catalog import Catalog, SqlNames
from tabular.jit import Array, Kernel

A = TypeVar("A", bound="type[Aggregate]")

AGGREGATES: Catalog[type[Aggregate]] = Catalog(
    "aggregate",
    "tabular.functions.aggregate",
    {
        "": ["sums", "extremes", "moments", "holistic_aggregates"],
        "seq": ["sequences"],
        "sketch": ["sketches"],
        "stats": ["statistics"],
        "tensor": ["tensor_cells"],
    },
)


class Accumulator(NamedTuple):
    """A group's state as some uint64 `words` at `rows[at:]`, which start as zeros.

    - `update(rows, at, position, *values)` adds a row. `position` orders it in the whole input.
    - `merge(rows, at, other, start)` adds the state at `other[start:]`, which may be empty.
    - `finish(rows, at, count, out, i, option)` stores `out[i]` and says whether it is valid,
      given the number of rows that were added. A failed `assert` is the user's `ComputeError`.

    Aggregates with the same `update` and arguments share one state.
    """

    words: int
    update: Kernel[..., None] | None
    merge: Kernel[..., None] | None
    finish: Kernel[..., Any]
    option: int = 0
    #: For a list as the result: `out` has this many items a group, of which `count` at most stay.
    items: int = 0
    #: For text as the result, the word at which the state has it; see `held_text`.
    text: int | None = None
    #: `may_change(rows, at, last_value)`, for an `update` that seldom does and cannot vectorise.
    may_change: Kernel[..., bool] | None = None


class GroupedRows(Protocol):
    """Rows in memory, each in one group. The methods see only the rows that the aggregate takes."""

    @property
    def group_count(self) -> int: ...

    @property
    def wanted(self) -> Array | None:
        """Which rows the aggregate takes; None for all."""

    def sizes(self) -> Array:
        """The number of rows in each group."""

    def arrange(self, values: Array | None = None) -> tuple[Array, Array]:
        """Where each group starts, and the rows group by group, or their values' exact ordinals."""

    def sort(self, column: Column, descending: bool = False) -> Array:
        """The rows by group, and within it by value."""

    def sort_by(self, keys: Sequence[Column], directions: Sequence[tuple[bool, bool]]) -> Array:
        """As `sort`, by several keys that each have a (descending, nulls_last)."""

    def evaluate(self, formula: Any, columns: Sequence[Column]) -> Column:
        """For each group, a lambda of aggregates of these columns."""

    def distinct(self, column: Column) -> tuple[GroupedRows, Array, GroupedRows]:
        """A row for each value of each group; where it first is; the rows grouped by those."""


class FramedRows(Protocol):
    """Rows in memory, each with a frame of rows. The methods see only those that are taken."""

    def count_distinct(self, column: Column) -> Array:
        """The number of distinct values in each frame."""

    def select(
        self, column: Column, place_of: Kernel[..., int], option: tuple[float, int]
    ) -> tuple[Array, Array, Array]:
        """Each frame's row at `place_of(size, option)` by value, the next if any, and the size."""


class Aggregate:
    """An aggregate. It needs `result_type`, and `accumulator` or `reduce_rows`.

    The parameters of `__init__` are its options. `kinds` are the types of the arguments.
    """

    name: ClassVar[str]
    #: Whether the result can depend on the order of the rows, rounding apart.
    order_sensitive: ClassVar[bool]
    #: Whether a repeated row can change the result. If not, DISTINCT is dropped.
    duplicate_sensitive: ClassVar[bool] = True
    #: Whether rows count whose first argument is null. `update` then gets its validity after it.
    #: A null in any other argument always leaves the row out.
    takes_nulls: ClassVar[bool] = False
    #: Whether no null in any argument leaves a row out. Only for `reduce_rows`.
    takes_every_row: ClassVar[bool] = False
    #: The result for no rows. None is null.
    of_no_rows: ClassVar[int | None] = None
    #: Whether the result is the number of rows that it takes.
    counts_rows: ClassVar[bool] = False
    #: Whether the result is the least or the greatest value of the argument.
    is_extreme: ClassVar[bool] = False
    #: Whether the result is a list of the first argument's values, sorted by any others.
    lists_values: ClassVar[bool] = False
    #: Whether the result is on the scale of the first argument, and so has its `units` attr.
    keeps_units: ClassVar[bool] = False

    def __init__(self) -> None:
        """Check the options, and keep them."""

    def result_type(self, *kinds: Any, **_: Any) -> DataType | None:
        """It names a parameter for each argument, and gives None if their types do not fit."""
        raise NotImplementedError

    @classmethod
    def parameters(cls) -> list[Parameter]:
        """The arguments, then the options."""
        methods = cls.result_type, cls.__init__
        return [x for method in methods for x in [*signature(method).parameters.values()][1:]]

    def bind(self, *kinds: DataType) -> DataType:
        """The type of the result, or an error."""
        if (result := self.result_type(*kinds)) is None:
            raise SchemaError(f"{self.name} does not apply to {' and '.join(map(str, kinds))}")
        return result

    def argument_type(self, kind: DataType) -> DataType:
        """The type to which an argument is cast first."""
        return dtypes.int64 if kind is types.null else kind

    def accumulator(self, *kinds: Any, **_: Any) -> Accumulator | None:
        """The streaming form, with which rows need not be kept, spilled or shuffled."""
        return None

    def text_accumulator(self, *kinds: Any, **_: Any) -> Accumulator | None:
        """The streaming form for a first argument of text, which only a pipeline can run."""
        return None

    def row_picker(self, *kinds: Any, **_: Any) -> str | None:
        """For a result that is the first argument in one row, the aggregate that finds that row.

        With no accumulator, that one runs on row numbers, and on ranks of the last argument.
        """
        return None

    def reduce_rows(self, rows: GroupedRows, *columns: Any, **_: Any) -> Column:
        """The holistic form, used failing the others. It may raise `OverflowError`."""
        raise NotImplementedError

    def reduce_frames(self, rows: FramedRows, *columns: Any, **_: Any) -> Column | None:
        """The holistic form for moving frames. Without one, each frame is copied as a group."""
        return None

    def combiner(self, *kinds: Any, **_: Any) -> str | None:
        """The aggregate that makes the result from those of some parts of the rows."""
        return None

    def can_overflow(self, *kinds: Any, **_: Any) -> bool:
        """Whether a part of under 2**32 rows can raise, which the whole might have left out."""
        return False

    def device_form(self, *kinds: Any, **_: Any) -> Callable[..., Column] | None:
        """A function of the engine's `DeviceRows` and the columns. Without one, the CPU runs it."""
        return None


class AnyType(Aggregate):
    """An aggregate that takes a column of nothing but nulls as it is."""

    def argument_type(self, kind: DataType) -> DataType:
        return kind


class Statistic(Aggregate):
    """An aggregate of real numbers that gives float64. Decimals become floats first."""

    def argument_type(self, kind: DataType) -> DataType:
        return dtypes.float64 if isinstance(kind, types.Decimal) else super().argument_type(kind)

    def result_type(self, x: DataType) -> DataType | None:
        return dtypes.float64 if is_real(x) else None


def aggregate(name: str, *, order_sensitive: bool, sql: SqlNames = ()) -> Callable[[A], A]:
    """Declare a subclass of `Aggregate`. In SQL, options follow the arguments, as constants."""

    def declare(declared: A) -> A:
        forms = "accumulator", "reduce_rows"
        if declared.result_type is Aggregate.result_type or all(
            getattr(declared, form) is getattr(Aggregate, form) for form in forms
        ):
            raise TypeError(f"the aggregate {name!r} needs result_type, and {' or '.join(forms)}")
        declared.name, declared.order_sensitive = name, order_sensitive
        AGGREGATES.add(name, declared, sql)
        return declared

    return declare


def is_real(kind: DataType) -> bool:
    return isinstance(kind, DType) and not kind.is_complex


def is_narrow(kind: DataType) -> bool:
    """Whether this is a decimal that `update` gets as an int64. A wider one is an int128."""
    return isinstance(kind, types.Decimal) and kind.precision <= NARROW_DIGITS


def has_ordinal(*kinds: DataType) -> bool:
    """Whether values of these types are each one word that sorts."""
    return all(is_real(kind) or types.is_temporal(kind) for kind in kinds)


def is_simple_key(kind: DataType) -> bool:
    """Whether a value of this type, or its code in a dictionary, is one word."""
    return has_ordinal(kind) or types.is_text(kind)


def is_ordered(kind: DataType) -> bool:
    element = kind.dtype if isinstance(kind, types.TensorType) else kind
    return not (isinstance(element, DType) and element.is_complex)
