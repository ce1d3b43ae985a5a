"""The column types that are not tensor dtypes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from tabular import dtypes
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import LimitError, SchemaError

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
#: Decimals of up to this many digits compute exactly; wider ones, up to 76, only pass through.
DECIMAL_DIGITS = 38
#: How deeply lists, structs and maps may nest.
MAX_DEPTH = 500


class SimpleType(DataType):
    """A type with no parameters. There is one object for each, so it compares by identity."""

    def __init__(self, label: str) -> None:
        self.label = label

    @property
    def name(self) -> str:
        return self.label

    def __reduce__(self) -> str:
        return self.label


class ConstructibleType(SimpleType):
    """`tb.date(year, month, day)` and `tb.time(hour, ...)`: calling one gives an expression."""

    def __call__(self, *parts: Any, **named: Any) -> Any:
        # By name, as a catalog finds its functions: expressions are a layer above types.
        constructors = import_module("tabular.plan.expr.time_constructors")
        return getattr(constructors, self.label)(*parts, **named)


string = SimpleType("string")
binary = SimpleType("binary")
#: Days since 1970-01-01, as int32.
date = ConstructibleType("date")
#: Nanoseconds since midnight, as int64.
time = ConstructibleType("time")
#: The type of a column with nothing but nulls.
null = SimpleType("null")


@dataclass(frozen=True, repr=False)
class Timestamp(DataType):
    """Ticks since 1970 as int64: in UTC if there is a time zone, else as a wall clock shows."""

    unit: str = "us"
    tz: str | None = None

    def __post_init__(self) -> None:
        _check_unit(self.unit)

    @property
    def name(self) -> str:
        return f"timestamp[{self.unit}{f', {self.tz}' if self.tz else ''}]"


@dataclass(frozen=True, repr=False)
class Duration(DataType):
    """A length of time, in ticks as int64."""

    unit: str = "us"

    def __post_init__(self) -> None:
        _check_unit(self.unit)

    @property
    def name(self) -> str:
        return f"duration[{self.unit}]"


@dataclass(frozen=True, repr=False)
class Decimal(DataType):
    """An exact number of `precision` digits, `scale` of them after the point."""

    precision: int = DECIMAL_DIGITS
    scale: int = 0

    def __post_init__(self) -> None:
        if not (1 <= self.precision <= 76 and 0 <= self.scale <= self.precision):
            raise SchemaError(f"{self}: the precision must be 1 to 76, and the scale 0 up to that")

    @property
    def name(self) -> str:
        return f"decimal({self.precision}, {self.scale})"


def check_depth(depth: int) -> int:
    if depth > MAX_DEPTH:
        raise LimitError(f"this type or value is nested too deeply: past {MAX_DEPTH} levels")
    return depth


class NestedType(DataType):
    """A type made of others, which may lie deeper than Python's recursion limit allows."""

    _depth: int

    def _set_parts(self, inner: Iterable[DataType], **parts: Any) -> None:
        deepest = max([getattr(kind, "_depth", 0) for kind in inner], default=0)
        vars(self).update(parts, _depth=check_depth(deepest + 1))

    @recursive
    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and vars(self) == vars(other))

    @recursive
    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @recursive
    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False, init=False, eq=False)
class List(NestedType):
    """Any number of values of one type in each row."""

    item: DataType

    def __init__(self, item: DataType | str) -> None:
        self._set_parts([kind := as_type(item)], item=kind)

    @property
    def name(self) -> str:
        return f"list<{self.item}>"


@dataclass(frozen=True, repr=False, init=False, eq=False)
class Struct(NestedType):
    """Named values in each row. `fields` holds pairs of name and type, in order."""

    fields: tuple[tuple[str, DataType], ...]

    def __init__(
        self, fields: Mapping[str, DataType | str] | Iterable[tuple[str, DataType]]
    ) -> None:
        typed = tuple((name, as_type(kind)) for name, kind in dict(fields).items())
        self._set_parts([kind for _, kind in typed], fields=typed)

    @property
    def name(self) -> str:
        return f"struct<{', '.join(f'{_quoted(name)}: {kind}' for name, kind in self.fields)}>"


@dataclass(frozen=True, repr=False, init=False, eq=False)
class Map(NestedType):
    """Pairs of a key and a value in each row, laid out as a list of `item` structs."""

    key: DataType
    value: DataType

    def __init__(self, key: DataType | str, value: DataType | str) -> None:
        key, value = as_type(key), as_type(value)
        self._set_parts([key, value], key=key, value=value)

    @property
    def item(self) -> Struct:
        return Struct({"key": self.key, "value": self.value})

    @property
    def name(self) -> str:
        return f"map<{self.key}, {self.value}>"


@dataclass(frozen=True, repr=False, init=False)
class TensorType(DataType):
    """A tensor of one shape in each row. A row can be null; an element cannot."""

    dtype: DType
    shape: tuple[int, ...]

    def __init__(self, dtype: DType | str, shape: int | Sequence[int]) -> None:
        sizes = tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)
        if not sizes or min(sizes) < 0:
            raise SchemaError(f"a cell needs at least one axis and no negative size, not {sizes}")
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))
        object.__setattr__(self, "shape", sizes)

    @property
    def name(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def as_type(value: Any) -> DataType:
    """The column type meant by a type, its name, a NumPy dtype or a Python class."""
    if isinstance(value, DataType):
        return value
    if isinstance(value, str):
        from tabular.column.type_names import parse_type

        return parse_type(value)
    if value is str or value is bytes:
        return string if value is str else binary
    if isinstance(value, type) and issubclass(value, DataType):
        raise SchemaError(f"{value.__name__} needs its parameters: write {value.__name__}(...)")
    return dtypes.as_dtype(value)


def fixed_layout(kind: DataType) -> tuple[DType, tuple[int, ...]] | None:
    """The dtype and the shape of one row's storage, for a type whose rows are all one size.

    A decimal is a little-endian two's complement integer of two words, or four if it is wide.
    """
    match kind:
        case DType():
            return kind, ()
        case TensorType():
            return kind.dtype, kind.shape
        case Decimal():
            return dtypes.uint64, (2 if kind.precision <= DECIMAL_DIGITS else 4,)
    if is_temporal(kind):
        return dtypes.int32 if kind is date else dtypes.int64, ()
    return None


def is_text(kind: DataType) -> bool:
    """Whether the type is string or binary."""
    return kind is string or kind is binary


def is_temporal(kind: DataType) -> bool:
    """Whether the type is a date, time, timestamp or duration."""
    return kind is date or kind is time or isinstance(kind, (Timestamp, Duration))


def _check_unit(unit: str) -> None:
    if unit not in TICKS_PER_SECOND:
        raise SchemaError(f"no time unit {unit!r}; use one of {', '.join(TICKS_PER_SECOND)}")


def _quoted(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else json.dumps(name, ensure_ascii=False)
