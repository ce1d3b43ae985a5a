"""Writing into tensors: `t[index] = values` and the in-place operators."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tabular.devices import CPU
from tabular.errors import ComputeError, SchemaError
from tabular.ops.catalog import OPS
from tabular.ops.definition import Op
from tabular.tensors.conversion import astype, copy_of
from tabular.tensors.elementwise import apply, as_operand, require
from tabular.tensors.from_host import as_tensor, copy_of_host_data
from tabular.tensors.graph import Assign
from tabular.tensors.indexing import Selection, select
from tabular.tensors.layout import Shape, stretches_to
from tabular.tensors.routines import check_indices
from tabular.tensors.tensor import Tensor, TensorLike
from tabular.tensors.trace_cache import TraceCache
from tabular.tensors.tracing import Trace, Traced, record, state
from tabular.tensors.views import broadcast_to, moveaxis, reshape

_KIND_RANKS = {"bool": 0, "unsigned": 1, "signed": 1, "float": 2, "complex": 3}


def assignable(values: TensorLike, target: Tensor) -> Tensor:
    """The values in the target's dtype. Rounding to a float is the only change allowed."""
    if isinstance(values, list | tuple | int):
        source = copy_of_host_data(values, target.dtype).to(target.device)
    else:
        source = values if isinstance(values, Tensor) else as_tensor(values).to(target.device)
    converted = astype(source, target.dtype, copy=False)
    if _KIND_RANKS[target.dtype.kind] < min(_KIND_RANKS[source.dtype.kind], 2):
        _require_equal(converted, source)
    return converted


@TraceCache
def _require_equal(converted: Tensor, source: Tensor) -> None:
    require(
        converted == source,
        f"these {source.dtype} values would change in a tensor of {converted.dtype}; "
        f"convert them first with .astype({converted.dtype.name!r}) if that is what you mean",
    )


def set_item(x: Tensor, key: Any, values: TensorLike) -> None:
    _check_writable(x)
    chosen = select(x, key)
    source = assignable(values, x)
    if chosen.indices:
        _scatter(chosen, source)
    elif not _is_same_view(source, chosen.view):
        _assign(chosen.view, _unalias(_fit_to_shape(source, chosen.view.shape), chosen.view))


def _scatter(chosen: Selection, source: Tensor) -> None:
    """Write at integer indices. Of several values for one element, the last stays."""
    target, indices, _, place = chosen
    picked, rest = chosen.index_shape, target.shape[len(indices) :]
    shape = (*rest[:place], *picked, *rest[place:])
    source = broadcast_to(_fit_to_shape(source, shape), shape)
    source = moveaxis(source, range(place, place + len(picked)), range(len(picked)))
    devices = Trace()
    for tensor in (target, source, *indices):
        devices.use(tensor.device)
    *key, values = (_unalias(each, target, True).read(target.device) for each in (*indices, source))
    with target.device.active():
        check_indices(tuple(key), target.shape, chosen.axes)
        if target.device is not CPU and prod(picked) > 1:
            key, values = _without_repeats(target, key, values, picked)
        target.write(target.device)[tuple(key)] = values


def _without_repeats(
    target: Tensor, key: list[Any], values: Any, picked: Shape
) -> tuple[list[Any], Any]:
    """Only the last write to each element, since a GPU's threads write in any order."""
    xp = target.device.namespace
    key = [xp.broadcast_to(index, picked).astype(np.int64).ravel() for index in key]
    places: Any = 0
    for index, size in zip(key, target.shape, strict=False):
        places = places * size + index % size
    order = xp.argsort(places, kind="stable")
    is_last = xp.full(order.size, True, np.bool_)
    is_last[:-1] = places[order[1:]] != places[order[:-1]]
    kept = order[is_last]
    rows = values.reshape((order.size, *target.shape[len(key) :]))
    return [index[kept] for index in key], rows[kept]


def update(name: str, x: Tensor, other: TensorLike) -> Tensor:
    """`x = op(x, other)` for the op of this name, in the memory of `x`."""
    op, operand = OPS[name], as_operand(other)
    if isinstance(x, Traced):
        return replace(x, apply(op, x, operand))
    _check_writable(x)
    _update(op, x, _unalias(operand, x) if isinstance(operand, Tensor) else operand)
    return x


def replace(x: Tensor, result: Tensor) -> Tensor:
    """`x`, now holding a result that was computed from it."""
    if isinstance(x, Traced) and x.writable and not x.is_aliased:
        x.value = x.trace.value_of(_in_place_of(x, result))
    else:
        set_item(x, ..., _in_place_of(x, result))
    return x


def _in_place_of(x: Tensor, result: Tensor) -> Tensor:
    if result.shape != x.shape:
        raise SchemaError(f"a result of shape {result.shape} cannot replace one of shape {x.shape}")
    if _KIND_RANKS[result.dtype.kind] > _KIND_RANKS[x.dtype.kind]:
        raise SchemaError(
            f"the result is {result.dtype}, which a tensor of {x.dtype} cannot hold; "
            "write `x = x + y` in place of `x += y`"
        )
    return astype(result, x.dtype, copy=False)


@TraceCache
def _update(op: Op, x: Tensor, operand: Any) -> Tensor:
    return record(Assign(), [x, _in_place_of(x, apply(op, x, operand))], x.dtype, x.shape)


@TraceCache
def _assign(target: Tensor, source: Tensor) -> Tensor:
    return record(Assign(), [target, source], target.dtype, target.shape)


def _check_writable(x: Tensor) -> None:
    if state.trace is not None:
        raise ComputeError(
            "a fused or differentiated function cannot write into its arguments, into views or "
            "by index; build a new tensor instead, as in `x = x + 1` or with tb.where"
        )
    x.write(x.device)


def _fit_to_shape(source: Tensor, shape: Shape) -> Tensor:
    """The source without spare leading axes of size 1, checked to broadcast to `shape`."""
    spare = max(source.ndim - len(shape), 0)
    if not stretches_to(source.shape, (1,) * spare + shape):
        raise SchemaError(
            f"cannot assign values of shape {source.shape} to a part of shape {shape}"
        )
    return reshape(source, source.shape[spare:]) if spare else source


def _is_same_view(x: Tensor, y: Tensor) -> bool:
    forms = [(each._storage, each.dtype, each.shape, each.strides, each._offset) for each in (x, y)]
    return forms[0] == forms[1]


def _unalias(source: Tensor, target: Tensor, in_any_order: bool = False) -> Tensor:
    """The source, copied if writing the target could change an element before it is read."""
    if not in_any_order and _is_same_view(source, target):
        return source
    if target.device is CPU and source.device is CPU:
        overlaps = np.may_share_memory(source.numpy(), target.numpy())
    else:
        are_shared = source._storage.shared_on and target._storage.shared_on
        overlaps = source._storage is target._storage or bool(are_shared)
    return copy_of(source) if overlaps else source
