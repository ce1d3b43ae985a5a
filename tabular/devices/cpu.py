"""The CPU device: NumPy arrays, and kernels on the thread pool."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from tabular.devices.host_memory import empty, zeros
from tabular.devices.pool import parallel_ranges, stop_if_interrupted, thread_count
from tabular.devices.protocol import Device
from tabular.dtypes import DType
from tabular.jit import Array, Kernel
from tabular.thresholds import thresholds

__all__ = ["CPU", "CpuDevice", "empty", "zeros"]

_BYTE = np.dtype(np.uint8)


class CpuDevice(Device[Array]):
    name = "cpu"

    @property
    def description(self) -> str:
        return f"{thread_count()} thread{'s' * (thread_count() > 1)}"

    @property
    def namespace(self) -> Any:
        return np

    def scipy(self, module: str) -> Any:
        return import_module(f"scipy.{module}")

    def allocate(self, nbytes: int) -> Array:
        return (
            np.empty(nbytes, _BYTE)
            if nbytes < thresholds.least_pooled_bytes
            else empty(nbytes, _BYTE)
        )

    def copy_from_host(self, source: Array, target: Array) -> None:
        target[:] = source

    def copy_to_host(self, source: Array, target: Array) -> None:
        target[:] = source

    def view(
        self,
        buffer: Array,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int,
        writable: bool,
    ) -> Array:
        size = dtype.itemsize
        start = 0 if 0 in shape else offset * size
        array: Array = np.ndarray(shape, dtype.numpy, buffer, start, [size * x for x in strides])
        if not writable:
            array.setflags(write=False)
        return array

    def launch(self, kernel: Kernel[..., None], size: int, *arguments: Any, cost: int = 1) -> None:
        if size * cost < thresholds.least_task_work:
            stop_if_interrupted()
            return kernel(0, size, *arguments)
        parallel_ranges(lambda start, stop: kernel(start, stop, *arguments), size, cost)

    def __reduce__(self) -> str:
        return "CPU"


CPU = CpuDevice()
