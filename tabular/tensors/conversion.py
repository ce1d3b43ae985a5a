"""Making a tensor from data, and changing a tensor's dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices import CPU, Device, get_device
from tabular.dtypes import DType, as_dtype
from tabular.errors import ComputeError, SchemaError
from tabular.ops.casts import fits
from tabular.tensors.elementwise import require
from tabular.tensors.from_host import as_tensor, copy_of_host_data, is_cuda_array
from tabular.tensors.graph import Convert
from tabular.tensors.masks import MOST_AXES
from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike
from tabular.tensors.trace_cache import TraceCache, traceable
from tabular.tensors.tracing import record, record_nodes, state

DeviceLike = str | Device[Any] | None


def chosen_device(device: DeviceLike) -> Device[Any]:
    """The device asked for; by default the CPU, or that of the function being traced."""
    if device is not None:
        return get_device(device)
    return (state.trace and state.trace.device) or CPU


def tensor(
    data: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """A new tensor holding a copy of a number, nested lists, an array or another tensor.

    A value that does not fit `dtype` raises `ComputeError`.

    >>> import tabular as tb
    >>> tb.tensor([[1, 2], [3, 4]], dtype=tb.bfloat16)
    tensor([[1., 2.],
            [3., 4.]], dtype=bfloat16)
    """
    wanted = None if dtype is None else as_dtype(dtype)
    data = as_tensor(data, device) if is_cuda_array(data) else data
    if isinstance(data, list | tuple) and data and _starts_with_tensor(data):
        from tabular.tensors.concatenate import stack

        return asarray(stack([tensor(item) for item in data]), dtype=wanted, device=device)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        source = as_tensor(data)
        return astype(source if device is None else source.to(device), wanted or source.dtype)
    made = copy_of_host_data(data, wanted).to(chosen_device(device))
    return astype(made, wanted or made.dtype, copy=False)


def _starts_with_tensor(data: Any) -> bool:
    for _ in range(MOST_AXES):
        if isinstance(data, list | tuple) and data:
            data = data[0]
    return isinstance(data, Tensor)


def asarray(
    data: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> Tensor:
    """`data` as a tensor that shares its memory if it can; `copy=False` insists on that."""
    data = as_tensor(data, device) if is_cuda_array(data) else data
    if copy or (copy is None and not hasattr(data, "__dlpack__")):
        return tensor(data, dtype, device=device)
    if copy is False and not isinstance(data, Tensor):
        from tabular.tensors.dlpack import from_dlpack

        data = from_dlpack(data)
    x = as_tensor(data)
    wanted = x.dtype if dtype is None else as_dtype(dtype)
    if copy is False and wanted is not x.dtype:
        raise SchemaError(f"{x.dtype} cannot become {wanted} without a copy")
    return astype(x if device is None else x.to(device), wanted, copy=False)


def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None
) -> Tensor:
    """`x` in another dtype. Floats are rounded or truncated, but a value out of range raises.

    >>> import tabular as tb
    >>> tb.tensor([1.9, 300.0]).astype(tb.uint8)
    Traceback (most recent call last):
    tabular.errors.ComputeError: the float64 value 300.0 at index (1,) does not fit in uint8
    """
    x, wanted = as_tensor(x), as_dtype(dtype)
    x = x if device is None else x.to(device)
    if wanted is x.dtype:
        return copy_of(x) if copy else x
    try:
        converted: Tensor = _checked_conversion(x, wanted)
    except ComputeError:
        if state.trace is not None:
            raise
        fitting = _where_it_fits(x, wanted).numpy()
        index = tuple(map(int, np.unravel_index(fitting.argmin(), x.shape)))
        raise ComputeError(
            f"the {x.dtype} value {x[index].item()}{f' at index {index}' if index else ''} "
            f"does not fit in {wanted}"
        ) from None
    return converted


@TraceCache
def _where_it_fits(x: Tensor, dtype: DType) -> Tensor | None:
    return record_nodes(lambda node: [fits(node, dtype)], x)[0]


@TraceCache
def _checked_conversion(x: Tensor, dtype: DType) -> Tensor:
    if (fitting := _where_it_fits(x, dtype)) is not None:
        require(fitting, f"one of these {x.dtype} values does not fit in {dtype}")
    return record(Convert(rounds=True), [x], dtype, x.shape)


@traceable()
def copy_of(x: Tensor, /) -> Tensor:
    """The same values in new, contiguous memory."""
    return record(Convert(rounds=False), [x], x.dtype, x.shape)


def result_type(*operands: TensorLike | DTypeLike) -> DType:
    """The dtype in which these tensors, dtypes and Python numbers meet."""
    numbers = [x for x in operands if type(x) in (bool, int, float, complex)]
    others = [x for x in operands if type(x) not in (bool, int, float, complex)]
    named = DType | str | type | np.dtype
    given = [as_dtype(x) if isinstance(x, named) else as_tensor(x).dtype for x in others]
    dtype = dtypes.promote(dtypes.bool_, *given)
    for number in numbers:
        dtype = dtypes.promote_scalar(dtype, number)  # type: ignore[arg-type]
    return dtype
