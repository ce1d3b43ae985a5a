"""A tensor as text."""

from __future__ import annotations

import numpy as np

from tabular.devices import CPU
from tabular.tensors.tensor import Tensor


def describe(x: Tensor) -> str:
    array = x.numpy()
    is_cut = x.size > np.get_printoptions()["threshold"]
    shown = array.astype(np.float32) if x.dtype.is_small_float else array
    details = [f"shape={x.shape}"] if is_cut or (not x.size and x.ndim > 1) else []
    details += [f"dtype={x.dtype}"] + ([] if x.device is CPU else [f"device={x.device.name!r}"])
    return (
        f"tensor({np.array2string(shown, separator=', ', prefix='tensor(')}, {', '.join(details)})"
    )
