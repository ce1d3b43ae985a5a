"""A tensor in a pickle: a version, its own elements as bytes, its dtype's name and its shape.

Stored pickles call `restore` by this module's name, so neither may move.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.devices import CPU
from tabular.dtypes import as_dtype
from tabular.errors import FormatError
from tabular.memory.storage import Storage
from tabular.tensors.tensor import Tensor

VERSION = 1


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    data = tensor.numpy().tobytes()
    return restore, (VERSION, data, tensor.dtype.name, tensor.shape, tensor.writable)


def restore(version: int, *state: Any) -> Tensor:
    if version != VERSION:
        reason = f"this tensor was stored in version {version}; upgrade tabular to read it"
        raise FormatError("<pickle>", reason)
    data, dtype, shape, writable = state
    memory = np.frombuffer(bytearray(data) if writable else data, np.uint8)
    return Tensor(Storage(CPU, memory, len(data)), as_dtype(dtype), shape, writable=writable)
