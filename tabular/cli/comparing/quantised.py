"""Dequantisation: a quantised model's weights as the floats that they stand for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.tensors.tensor import Tensor, adopt

_SUFFIX = "_quantized"


class _Recipe(NamedTuple):
    """The names of `(values - zero_point) * scale`. An axis of None is left to the shapes."""

    values: str
    scale: str
    zero_point: str | None
    axis: int | None = None
    block_size: int = 0


class Dequantised(Mapping[str, Tensor]):
    """Each quantised weight under its original's name, in place of its parts.

    They are found by a graph's DequantizeLinear `nodes`, or else by their names: `W_quantized`,
    or a `W` of integers or of 8-bit floats, beside `W_scale` and perhaps `W_zero_point`.
    """

    def __init__(self, tensors: Mapping[str, Tensor], nodes: Sequence[Mapping[str, Any]]) -> None:
        self._tensors = tensors
        stated = (x for x in _stated_recipes(nodes) if all(n in tensors for n in x[:3] if n))
        found = {recipe.values: recipe for recipe in stated}
        for recipe in _named_recipes(tensors):
            found.setdefault(recipe.values, recipe)
        self.recipes = {_original(name, tensors): recipe for name, recipe in found.items()}
        parts = {name for recipe in found.values() for name in recipe[:3]}
        self._names = dict.fromkeys(
            _original(name, tensors) if name in found else name
            for name in tensors
            if name in found or name not in parts
        )

    def __getitem__(self, name: str) -> Tensor:
        if (recipe := self.recipes.get(name)) is None:
            return self._tensors[name]
        stored = self._tensors[recipe.values].numpy()
        values: Array = stored.astype(np.float32 if stored.itemsize <= 2 else np.float64)
        if recipe.zero_point:
            values -= self._spread(recipe.zero_point, values, recipe)
        values *= self._spread(recipe.scale, values, recipe)
        return adopt(values, writable=False)

    def _spread(self, name: str, values: Array, recipe: _Recipe) -> Array:
        """A scale or zero point, of the tensor, its channels or its blocks, ready to broadcast."""
        factor, shape = self._tensors[name].numpy().astype(values.dtype), values.shape
        if factor.size == 1:
            return factor.reshape(())
        axes = [k for k, size in enumerate(shape) if (size,) == factor.shape]
        if recipe.axis is not None:
            axes = [k for k in axes if k == recipe.axis % len(shape)]
        if axes:
            # ONNX Runtime scales the columns of a MatMul's weight, and PyTorch the rows.
            axis = axes[-1 if recipe.values.endswith(_SUFFIX) else 0]
            return factor.reshape([-1 if k == axis else 1 for k in range(len(shape))])
        if factor.ndim == len(shape) and factor.size:
            blocks = factor
            for axis, (size, count) in enumerate(zip(shape, factor.shape, strict=True)):
                block = recipe.block_size or (0 if size % count else size // count)
                if count not in (1, size) and block:
                    blocks = blocks.take(np.arange(min(size, count * block)) // block, axis)
            if all(count in (1, size) for count, size in zip(blocks.shape, shape, strict=True)):
                return blocks
        raise SchemaError(
            f"cannot dequantize {recipe.values!r} of shape {shape}: "
            f"{name!r} has the shape {factor.shape}"
        )

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _original(name: str, tensors: Mapping[str, Tensor]) -> str:
    stem = name.removesuffix(_SUFFIX)
    return name if stem in tensors else stem


def _stated_recipes(nodes: Sequence[Mapping[str, Any]]) -> Iterator[_Recipe]:
    for node in nodes:
        if node["op_type"] == "DequantizeLinear" and len(node["inputs"]) > 1:
            values, scale, zero_point = [*node["inputs"], ""][:3]
            settings = dict(node["attributes"] or ())
            axis, block_size = int(settings.get("axis", 1)), int(settings.get("block_size", 0))
            yield _Recipe(values, scale, zero_point or None, axis, block_size)


def _named_recipes(tensors: Mapping[str, Tensor]) -> Iterator[_Recipe]:
    for name in tensors:
        stem = name.removesuffix(_SUFFIX)
        scale = next((x for x in (f"{stem}_scale", f"{stem}_scale_inv") if x in tensors), None)
        if scale and (name != stem or _is_narrow(tensors[name])):
            zero_point = f"{stem}_zero_point"
            yield _Recipe(name, scale, zero_point if zero_point in tensors else None)


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize == 1 and not tensor.dtype.is_bool
