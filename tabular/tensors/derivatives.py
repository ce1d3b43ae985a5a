"""Vector-Jacobian products: from the gradient of each primitive's result, those of its inputs.

The rules are written in ordinary tensor functions, so they are traced, fused and differentiated
like any others. One that needs only an input's shape does not keep that input's data alive.
A complex gradient is carried without conjugation, so that each op's real rule holds for it too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch
from itertools import accumulate
from typing import Any

from tabular.errors import SchemaError
from tabular.tensors import graph, linalg, routines, signal
from tabular.tensors.concatenate import stack
from tabular.tensors.creation import ones, positions
from tabular.tensors.elementwise import conj, where
from tabular.tensors.indexing import gather, line_indices
from tabular.tensors.reductions import cumulative_prod, cumulative_sum, prod, sum
from tabular.tensors.sorting import argsort
from tabular.tensors.tensor import Tensor
from tabular.tensors.tracing import convert, record, record_nodes, widen
from tabular.tensors.views import broadcast_to, flip, permute_dims, reshape, slice_axes, split

#: Each may still be broadcast or of another dtype; None stands for zero.
Gradients = Sequence[Tensor | None]


@singledispatch
def derivative(primitive: Any, grad: Tensor, out: Tensor, *inputs: Tensor) -> Gradients:
    raise SchemaError(f"{primitive.name} has no gradient")


@derivative.register
def _elementwise(
    primitive: graph.Elementwise, grad: Tensor, out: Tensor, *inputs: Tensor
) -> Gradients:
    if primitive.op.gradient is None:  # it is flat wherever it is continuous
        return [None] * len(inputs)
    return record_nodes(primitive.op.gradient, grad, out, *inputs)


@derivative.register
def _unchanged(primitive: graph.Convert | graph.Broadcast, grad: Tensor, *_: Tensor) -> Gradients:
    return [grad]


@derivative.register
def _stopped(primitive: graph.StopGradient, *_: Tensor) -> Gradients:
    return [None]


@derivative.register
def _reshape(primitive: graph.Reshape, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    return [grad if grad.shape == x.shape else reshape(grad, x.shape)]


@derivative.register
def _transpose(primitive: graph.Transpose, grad: Tensor, *_: Tensor) -> Gradients:
    return [permute_dims(grad, [primitive.axes.index(axis) for axis in range(grad.ndim)])]


@derivative.register
def _slice(primitive: graph.Slice, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    if out.shape == x.shape:
        return [slice_axes(grad, primitive.ranges)]
    return [record(routines.Embed(primitive.ranges), [grad], grad.dtype, x.shape)]


@derivative.register
def _embed(primitive: routines.Embed, grad: Tensor, *_: Tensor) -> Gradients:
    return [slice_axes(grad, primitive.ranges)]


@derivative.register
def _reduce(primitive: graph.Reduce, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    axes = primitive.axes
    if primitive.op.name == "add":
        return [broadcast_to(grad, x.shape)]
    if primitive.op.name == "multiply":
        zeros, nonzero = sum(x == 0, axes, keepdims=True), where(x == 0, 1, x)
        others = prod(nonzero, axes, keepdims=True) / nonzero
        return [where(zeros == (x == 0), grad * others, 0)]
    ties = convert(sum(x == out, axes, keepdims=True), grad.dtype)
    return [where(x == out, grad / ties, where(out == out, 0, out))]


@derivative.register
def _concat(primitive: routines.Concat, grad: Tensor, out: Tensor, *parts: Tensor) -> Gradients:
    cuts = list(accumulate(part.shape[primitive.axis] for part in parts[:-1]))
    return split(grad, cuts, primitive.axis)


@derivative.register
def _gather(
    primitive: routines.Gather, grad: Tensor, out: Tensor, x: Tensor, *indices: Tensor
) -> Gradients:
    added = record(
        routines.ScatterAdd(primitive.axes), [widen(grad), *indices], widen(grad).dtype, x.shape
    )
    return [added, *[None] * len(indices)]


@derivative.register
def _scatter_add(
    primitive: routines.ScatterAdd, grad: Tensor, out: Tensor, x: Tensor, *indices: Tensor
) -> Gradients:
    return [gather(grad, list(indices), primitive.axes), *[None] * len(indices)]


@derivative.register
def _sort(primitive: routines.Sort, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    lines = line_indices(x.shape, argsort(x, primitive.axis), primitive.axis)
    return [record(routines.ScatterAdd(tuple(range(x.ndim))), [grad, *lines], grad.dtype, x.shape)]


@derivative.register
def _matmul(
    primitive: routines.MatMul, grad: Tensor, out: Tensor, x: Tensor, y: Tensor
) -> Gradients:
    return [grad @ y.mT, x.mT @ grad]


@derivative.register
def _cumulative(primitive: routines.Cumulative, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    axis = primitive.axis

    def from_the_end(terms: Tensor) -> Tensor:
        return flip(cumulative_sum(flip(terms, axis), axis), axis)

    if primitive.op.name == "add":
        return [from_the_end(grad)]
    # Nothing after a line's first zero matters, and that zero must not be divided by.
    zeros = cumulative_sum(x == 0, axis)
    is_first_zero = (x == 0) & (zeros == 1)
    at_zero = from_the_end(grad * cumulative_prod(where(is_first_zero, 1, x), axis))
    before = from_the_end(grad * out) / where(x == 0, 1, x)
    return [where(zeros == 0, before, where(is_first_zero, at_zero, 0))]


@derivative.register
def _fourier(primitive: routines.Fourier, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    length, axis, norm = primitive.length, primitive.axis, primitive.norm
    if primitive.transform != "irfft":  # these matrices are symmetric
        transform = signal.ifft if primitive.transform == "ifft" else signal.fft
        return [transform(grad, length, axis, norm)]
    opposite = {"backward": "forward", "forward": "backward"}.get(norm, norm)
    terms, frequency = conj(signal.rfft(grad, length, axis, opposite)), positions(x.shape, axis)
    return [where((frequency == 0) | (2 * frequency == length), terms, 2 * terms)]


@derivative.register
def _convolve(
    primitive: routines.Convolve, grad: Tensor, out: Tensor, x: Tensor, y: Tensor
) -> Gradients:
    return [signal.convolve(grad, flip(other, -1), "valid") for other in (y, x)]


@derivative.register
def _linear_filter(
    primitive: routines.LinearFilter, grad: Tensor, out: Tensor, b: Tensor, a: Tensor, x: Tensor
) -> Gradients:
    backward, length = flip(grad, -1), x.shape[-1]
    through_a = flip(signal.lfilter(ones(1, a.dtype), a, backward), -1)

    def by_lag(series: Tensor, count: int) -> Tensor:
        lags = [min(lag, length) for lag in range(count)]
        return stack([sum(through_a[..., lag:] * series[..., : length - lag]) for lag in lags])

    return [by_lag(x, len(b)), -by_lag(out, len(a)), flip(signal.lfilter(b, a, backward), -1)]


@derivative.register
def _linear_algebra(
    primitive: routines.LinearAlgebra, grad: Tensor, out: Tensor, x: Tensor, *_: Tensor
) -> Gradients:
    match primitive.function:
        case "solve":
            of_sides = linalg.solve(x.mT, grad)
            return [-of_sides @ out.mT, of_sides]
        case "inv":
            return [-out.mT @ grad @ out.mT]
        case "det":
            return [(grad * out)[..., None, None] * linalg.inv(x).mT]
    raise SchemaError(f"{primitive.name} has no gradient")
