"""Which device rows are on. A frame's columns all have one home."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

from tabular import dtypes
from tabular.column import Batch, Column, StructColumn, types
from tabular.column.dictionary import encode
from tabular.devices import CPU, Device
from tabular.dtypes import DataType
from tabular.errors import DeviceError
from tabular.memory.storage import Storage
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


def travels(kind: DataType) -> bool:
    """Whether a device can hold this type. Lists, maps and structs stay in host memory."""
    return types.is_text(kind) or types.fixed_layout(kind) is not None


def moved(batch: Batch, device: Device[Any]) -> Batch:
    """The rows with another home, copied there unless they are there already."""
    columns = {name: moved_column(column, device) for name, column in batch.columns.items()}
    return Batch(columns, len(batch))


def moved_column(column: Column, device: Device[Any]) -> Column:
    if not travels(column.type):
        return _with_tensors(column, lambda tensor: tensor.to(device))
    if types.is_text(column.type) and device is not CPU:
        column = encode(column)
    return _with_tensors(column, lambda tensor: _copied_to(tensor, device))


def sliced(batch: Batch, start: int, stop: int) -> Batch:
    """Some rows, with no copy, in a form that can later move without the others."""
    part = batch.slice(start, stop)
    columns = {
        name: _with_tensors(column, _alone) if travels(column.type) else column
        for name, column in part.columns.items()
    }
    return Batch(columns, len(part))


def _with_tensors(column: Column, change: Callable[[Tensor], Tensor]) -> Column:
    changed = copy(column)
    vars(changed).update({name: change(x) for name, x in vars(column).items() if type(x) is Tensor})
    if isinstance(changed, StructColumn):
        changed.fields = {name: _with_tensors(x, change) for name, x in changed.fields.items()}
    return changed


def _copied_to(tensor: Tensor, device: Device[Any]) -> Tensor:
    if device not in tensor._storage.current:
        tensor = _alone(tensor)
        tensor._storage.read(device)
    return tensor.to(device)


def _alone(tensor: Tensor) -> Tensor:
    """A storage moves whole, so a small part of one gets its own, over the same memory."""
    if 2 * tensor.nbytes >= tensor._storage.nbytes:
        return tensor
    home, start = tensor.device, tensor._offset * tensor.dtype.itemsize
    part = home.view(tensor._storage.read(home), dtypes.uint8, (tensor.nbytes,), (1,), start, False)
    storage = Storage(home, part, tensor.nbytes)
    return Tensor(storage, tensor.dtype, tensor.shape, device=home, writable=False)
