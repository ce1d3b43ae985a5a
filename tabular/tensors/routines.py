"""Library calls: the primitives that a device's array library computes, not a generated loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tabular.devices import CPU, Device
from tabular.errors import ComputeError
from tabular.ops.definition import Op
from tabular.tensors import tiling
from tabular.tensors.graph import Primitive

# A convolution with a kernel longer than this is quicker by FFT.
_LONGEST_DIRECT_KERNEL = 32


class OutOfRange(ComputeError, IndexError):
    """An index is outside its axis. It is an `IndexError` too, as Python code expects."""

    @classmethod
    def of(cls, index: int, axis: int, size: int) -> OutOfRange:
        return cls(f"index {index} is out of range for axis {axis}, which has size {size}")


class Routine(Primitive):
    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        """Fill `out`, which is contiguous, not empty, and shares no memory with the inputs."""
        raise NotImplementedError


def _by_lines(
    device: Device[Any], compute: Callable[..., Any], axis: int | None, out: Any, *arrays: Any
) -> None:
    """`out[...] = compute(*arrays)`, where the lines along an axis do not depend on each other."""

    def fill(part: Any, *inputs: Any) -> None:
        part[...] = compute(*inputs)

    return tiling.map_lines(fill, axis, out, *arrays) if device is CPU else fill(out, *arrays)


@dataclass(frozen=True)
class Concat(Routine):
    axis: int

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        device.namespace.concatenate(arrays, axis=self.axis, out=out)


@dataclass(frozen=True)
class Embed(Routine):
    """Zeros, with the input at these positions along each axis: the reverse of `Slice`."""

    ranges: tuple[range, ...]

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        out[...] = 0
        if arrays[0].size:
            key = [
                slice(at.start, at.stop if at.stop >= 0 else None, at.step) for at in self.ranges
            ]
            out[tuple(key)] = arrays[0]


def check_indices(indices: tuple[Any, ...], shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
    """Raise unless each array indexes within its size, counting back if negative."""
    for index, size, axis in zip(indices, shape, axes, strict=False):
        for extreme in (int(index.min()), int(index.max())) if index.size else ():
            if not -size <= extreme < size:
                raise OutOfRange.of(extreme, axis, size)


@dataclass(frozen=True)
class Gather(Routine):
    """`x[i, j, ...]` for integer tensors on the leading axes, which the user knows as `axes`."""

    axes: tuple[int, ...]

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        source, indices = arrays[0], arrays[1:]
        check_indices(indices, source.shape, self.axes)
        if len(indices) == 1 and source.flags.c_contiguous and indices[0].dtype.kind == "i":
            source.take(indices[0], axis=0, out=out)
        else:
            out[...] = source[indices]


@dataclass(frozen=True)
class ScatterAdd(Routine):
    """Zeros, with the first input added at the indices that follow: the reverse of `Gather`."""

    axes: tuple[int, ...]

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        check_indices(arrays[1:], out.shape, self.axes)
        out[...] = 0
        if out.dtype.kind == "c":  # a GPU has no atomic sum of complex numbers
            device.namespace.add.at(out.real, arrays[1:], arrays[0].real)
            device.namespace.add.at(out.imag, arrays[1:], arrays[0].imag)
        else:
            device.namespace.add.at(out, arrays[1:], arrays[0])


@dataclass(frozen=True)
class MatMul(Routine):
    """The product of two stacks of matrices."""

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        if device is CPU:
            tiling.multiply_matrices(out, *arrays)
        else:
            device.namespace.matmul(*arrays, out=out)


@dataclass(frozen=True)
class Cumulative(Routine):
    """The running result of `add` or `multiply`."""

    op: Op
    axis: int

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        running = device.namespace.cumsum if self.op.name == "add" else device.namespace.cumprod
        running(arrays[0], axis=self.axis, dtype=out.dtype, out=out)


@dataclass(frozen=True)
class Sort(Routine):
    """Ascending, with NaN last."""

    axis: int

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        out[...] = arrays[0]
        if device is CPU:
            tiling.map_lines(partial(tiling.sort_lines, axis=self.axis), self.axis, out)
        else:
            out.sort(axis=self.axis)


@dataclass(frozen=True)
class ArgSort(Routine):
    """The positions that sort stably, with NaN last."""

    axis: int

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        stable = partial(device.namespace.argsort, kind="stable")
        argsort = partial(tiling.argsort_lines if device is CPU else stable, axis=self.axis)
        _by_lines(device, argsort, self.axis, out, arrays[0])


@dataclass(frozen=True)
class SearchSorted(Routine):
    """Where the second input's elements would go in the first, which is sorted."""

    side: str

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        search = partial(device.namespace.searchsorted, arrays[0], side=self.side)
        _by_lines(device, search, None, out, arrays[1])


@dataclass(frozen=True)
class Fourier(Routine):
    """`fft`, `ifft`, `rfft` or `irfft` of a signal of `length` points, with no padding to do."""

    transform: str
    length: int
    axis: int
    norm: str

    @property
    def name(self) -> str:
        return self.transform

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        transform = getattr(device.scipy("fft"), self.transform)
        transform = partial(transform, n=self.length, axis=self.axis, norm=self.norm)
        _by_lines(device, transform, self.axis, out, arrays[0])


@dataclass(frozen=True)
class Convolve(Routine):
    """The full convolution along the last axis. The other axes broadcast."""

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        kernel, signal = sorted(arrays, key=lambda array: array.shape[-1])
        # An FFT would round integers, and would spread one NaN over the whole result.
        if (
            kernel.shape[-1] > _LONGEST_DIRECT_KERNEL
            and out.dtype.kind in "fc"
            and all(device.namespace.isfinite(array).all() for array in arrays)
        ):
            convolve = partial(device.scipy("signal").fftconvolve, axes=-1)
            _by_lines(device, convolve, out.ndim - 1, out, signal, kernel)
        elif out.ndim == 1 and device is CPU:  # CuPy's may choose an FFT by itself
            tiling.convolve_vectors(out, signal, kernel)
        else:
            out[...] = 0
            for tap in range(kernel.shape[-1]):
                out[..., tap : tap + signal.shape[-1]] += signal * kernel[..., tap : tap + 1]


@dataclass(frozen=True)
class LinearFilter(Routine):
    """The filter with numerator `b` and denominator `a`, along the last axis of `x`."""

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        b, a, x = arrays
        if a[0] == 0:
            raise ComputeError("lfilter divides by a[0], which is 0")
        lfilter = partial(device.scipy("signal").lfilter, b, a, axis=-1)
        if device is CPU:
            order = max(len(a), len(b)) - 1
            tiling.map_lines(partial(tiling.filter_lines, lfilter, order), x.ndim - 1, out, x)
        else:
            out[...] = lfilter(x)


@dataclass(frozen=True)
class NextAfter(Routine):
    """No op, since a loop would step a small float as the float32 in which it is computed."""

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        device.namespace.nextafter(*arrays, out=out)


@dataclass(frozen=True)
class LinearAlgebra(Routine):
    """A function of `numpy.linalg`. Several results lie end to end in one vector."""

    function: str
    options: tuple[tuple[str, Any], ...]

    @property
    def name(self) -> str:
        return self.function

    def run(self, device: Device[Any], out: Any, *arrays: Any) -> None:
        try:
            found = getattr(device.namespace.linalg, self.function)(*arrays, **dict(self.options))
        except np.linalg.LinAlgError as error:
            raise ComputeError(f"{self.function} of shape {arrays[0].shape}: {error}") from None
        # CuPy does not raise as NumPy does, but leaves NaN or infinity.
        if device is not CPU and self.function in ("cholesky", "inv", "solve"):
            is_finite = [device.namespace.isfinite(array).all() for array in (found, *arrays)]
            if not is_finite[0] and all(is_finite[1:]):
                reason = "not positive definite" if self.function == "cholesky" else "singular"
                raise ComputeError(f"{self.function} of shape {arrays[0].shape}: it is {reason}")
        if isinstance(found, tuple):
            found = device.namespace.concatenate([part.reshape(-1) for part in found])
        out[...] = found
