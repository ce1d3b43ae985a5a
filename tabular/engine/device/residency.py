"""Device residency of columns, and their transfer between devices.

All of a frame's columns are on one device. Text moves as codes; its dictionary stays on the host.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, StructColumn, types
from tabular.column.dictionary import encode
from tabular.devices import CPU, Device
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.errors import DeviceError
from tabular.memory.storage import Storage
from tabular.tensors.tensor import Tensor


def batch_device(batch: Batch) -> Device[Any] | None:
    """The device of a batch's columns, or None if it has none."""
    for column in batch.columns.values():
        if isinstance(column, FixedColumn):
            return column.values.device
        if device := column_device(column):
            return device
    return None


def common_device(*devices: Device[Any] | None) -> Device[Any] | None:
    """The one device of some frames that are used together."""
    found = [device for device in dict.fromkeys(devices) if device is not None]
    if len(found) > 1:
        raise DeviceError(
            f"one frame is on {found[0]} and another on {found[1]}; "
            f"move one with .to({found[1].name!r})"
        )
    return found[0] if found else None


@recursive
def column_device(column: Column) -> Device[Any] | None:
    if isinstance(column, StructColumn) and column.validity is None:
        return batch_device(Batch(column.fields, len(column)))
    return next(part.device for part in vars(column).values() if isinstance(part, Tensor))


def is_transferable(kind: DataType) -> bool:
    """Whether a device can hold this type. Lists, maps and structs stay in host memory."""
    return types.is_text(kind) or types.fixed_layout(kind) is not None


def transfer_batch(batch: Batch, device: Device[Any]) -> Batch:
    """The rows on another device, copied there unless they are there already."""
    columns = {name: transfer_column(column, device) for name, column in batch.columns.items()}
    return Batch(columns, len(batch))


def transfer_column(column: Column, device: Device[Any]) -> Column:
    if not is_transferable(column.type):
        return _with_tensors(column, lambda tensor: tensor.to(device))
    if types.is_text(column.type) and device is not CPU:
        column = encode(column)
    return _with_tensors(column, lambda tensor: _copy_to(tensor, device))


def slice_batch(batch: Batch, start: int, stop: int) -> Batch:
    """Some rows, with no copy, in a form that can later move without the others."""
    part = batch.slice(start, stop)
    columns = {
        name: _with_tensors(column, _detach_storage) if is_transferable(column.type) else column
        for name, column in part.columns.items()
    }
    return Batch(columns, len(part))


def _with_tensors(column: Column, change: Callable[[Tensor], Tensor]) -> Column:
    changed = copy(column)
    vars(changed).update({name: change(x) for name, x in vars(column).items() if type(x) is Tensor})
    if isinstance(changed, StructColumn):
        changed.fields = {name: _with_tensors(x, change) for name, x in changed.fields.items()}
    return changed


def _copy_to(tensor: Tensor, device: Device[Any]) -> Tensor:
    if device not in tensor._storage.current:
        tensor = _detach_storage(tensor)
        tensor._storage.read(device)
    return tensor.to(device)


def _detach_storage(tensor: Tensor) -> Tensor:
    """A storage moves whole, so a small part of one gets its own, over the same memory."""
    if 2 * tensor.nbytes >= tensor._storage.nbytes:
        return tensor
    device, start = tensor.device, tensor._offset * tensor.dtype.itemsize
    memory = tensor._storage.read(device)
    part = device.view(memory, dtypes.uint8, (tensor.nbytes,), (1,), start, False)
    storage = Storage(device, part, tensor.nbytes)
    return Tensor(storage, tensor.dtype, tensor.shape, device=device, writable=False)
