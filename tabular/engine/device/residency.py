"""Which device rows are on. A frame's columns all have one home."""

from __future__ import annotations

from typing import Any

from tabular.column import Batch, Column, StructColumn
from tabular.devices import Device
from tabular.errors import DeviceError
from tabular.tensors.tensor import Tensor


def home_of(batch: Batch) -> Device[Any] | None:
    """The device of a batch's columns, or None if it has none."""
    return next(filter(None, map(column_home, batch.columns.values())), None)


def common_home(*homes: Device[Any] | None) -> Device[Any] | None:
    """The one device of some frames that are used together."""
    found = [home for home in dict.fromkeys(homes) if home is not None]
    if len(found) > 1:
        raise DeviceError(
            f"one frame is on {found[0]} and another on {found[1]}; "
            f"move one with .to({found[1].name!r})"
        )
    return found[0] if found else None


def column_home(column: Column) -> Device[Any] | None:
    if isinstance(column, StructColumn) and column.validity is None:
        return home_of(Batch(column.fields, len(column)))
    return next(part.device for part in vars(column).values() if isinstance(part, Tensor))
