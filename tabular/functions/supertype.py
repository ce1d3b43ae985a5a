"""The type in which values of several types meet, to be compared, chosen between or stacked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard, TypeVar

from tabular import dtypes
from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.ops.definition import common
from tabular.ops.graph import integer_range

T = TypeVar("T")


@recursive
def common_type(*given: DataType) -> DataType:
    """The type to which all of these are cast where they meet, or a `SchemaError`.

    >>> common_type(types.null, dtypes.int32, types.Decimal(5, 2))
    decimal(12, 2)
    >>> common_type(types.List(types.date), types.List(types.Timestamp("ms")))
    list<timestamp[ms]>
    """
    kinds = list(dict.fromkeys(kind for kind in given if kind is not types.null))
    if len(kinds) < 2:
        return kinds[0] if kinds else types.null
    if met := _common_number(kinds) or _common_temporal(kinds):
        return met
    try:
        met = _common_nested(kinds)
    except SchemaError as error:
        raise SchemaError(f"{_listed(kinds)} have no common type: {error}") from None
    if met is None:
        raise SchemaError(f"{_listed(kinds)} have no common type; cast one of them")
    return met


def as_decimal(kind: DataType) -> types.Decimal | None:
    """The narrowest decimal type that holds every value of `kind`, if any does."""
    if isinstance(kind, types.Decimal):
        return kind
    if kind is dtypes.bool_ or kind is types.null:
        return types.Decimal(1, 0)
    if isinstance(kind, DType) and kind.is_integer:
        return types.Decimal(len(str(integer_range(kind)[1])), 0)
    return None


def finest_unit(*kinds: DataType) -> str:
    """That of the timestamps and durations among these; microseconds if there are none."""
    units = [kind.unit for kind in kinds if isinstance(kind, types.Timestamp | types.Duration)]
    return max(units, key=types.TICKS_PER_SECOND.__getitem__, default="us")


def _common_number(kinds: Sequence[DataType]) -> DataType | None:
    if _all(kinds, DType):
        return common(*kinds)
    if not all(isinstance(kind, DType | types.Decimal) for kind in kinds):
        return None
    exact = [decimal for kind in kinds if (decimal := as_decimal(kind))]
    if len(exact) < len(kinds):
        return dtypes.promote(dtypes.float64, *(k for k in kinds if isinstance(k, DType)))
    scale = max(kind.scale for kind in exact)
    whole_digits = max(kind.precision - kind.scale for kind in exact)
    # Keeping the scale means that a value which does not fit raises, and none is rounded.
    is_wide = any(kind.precision > types.DECIMAL_DIGITS for kind in exact)
    return types.Decimal(min(whole_digits + scale, types.DECIMAL_DIGITS * (1 + is_wide)), scale)


def _common_temporal(kinds: Sequence[DataType]) -> DataType | None:
    if _all(kinds, types.Duration):
        return types.Duration(finest_unit(*kinds))
    stamps = [kind for kind in kinds if kind is not types.date]
    if not _all(stamps, types.Timestamp):
        return None
    zones = {kind.tz for kind in stamps}
    if None in zones and len(zones) > 1:
        raise SchemaError(
            f"{_listed(stamps)} have no common type, since a wall clock time is no instant;"
            " give both a time zone, or neither"
        )
    zone = zones.pop() if len(zones) == 1 else "UTC"
    return types.Timestamp(finest_unit(*stamps), zone)


def _common_nested(kinds: Sequence[DataType]) -> DataType | None:
    if _all(kinds, types.List):
        return types.List(common_type(*(kind.item for kind in kinds)))
    if _all(kinds, types.Map):
        key = common_type(*(kind.key for kind in kinds))
        return types.Map(key, common_type(*(kind.value for kind in kinds)))
    if _all(kinds, types.TensorType):
        if len({kind.shape for kind in kinds}) > 1:
            raise SchemaError("their shapes differ")
        return types.TensorType(common(*(kind.dtype for kind in kinds)), kinds[0].shape)
    if _all(kinds, types.Struct):
        first, *others = structs = [dict(kind.fields) for kind in kinds]
        if any(other.keys() != first.keys() for other in others):
            raise SchemaError("their fields have different names")
        return types.Struct({name: common_type(*(s[name] for s in structs)) for name in first})
    return None


def _all(kinds: Sequence[DataType], family: type[T]) -> TypeGuard[Sequence[T]]:
    return all(isinstance(kind, family) for kind in kinds)


def _listed(kinds: Sequence[DataType]) -> str:
    return f"{', '.join(map(str, kinds[:-1]))} and {kinds[-1]}"
