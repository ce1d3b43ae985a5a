"""Checked by mypy, never run: a read has the array type of its device."""

from typing import assert_type

from tabular.devices import CPU, Device
from tabular.jit import Array
from tabular.tensors.tensor import Tensor


class OtherArray: ...


def reads(x: Tensor, other: Device[OtherArray]) -> Array:
    assert_type(x.read(CPU), Array)
    assert_type(x.write(CPU), Array)
    assert_type(x.read(other), OtherArray)
    assert_type(x._storage.write(other), OtherArray)
    # Strict mypy reports an `ignore` that is not needed, so this line must be an error.
    return x.read(other)  # type: ignore[arg-type]
