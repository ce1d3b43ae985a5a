"""A model's inputs for one batch: those given, and those that follow from their shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.models.ports import Port


def named_sizes(ports: Mapping[str, Port], shapes: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
    """What the shapes of some inputs make of each size that the model declares by a name."""
    sizes: dict[str, Any] = {}
    for name, shape in shapes.items():
        for declared, size in zip(ports[name].shape, shape, strict=False):
            if isinstance(declared, str):
                sizes.setdefault(declared, size)
    return sizes


def with_numbers_spread(ports: Mapping[str, Port], given: Mapping[str, Array]) -> dict[str, Array]:
    """The inputs, with each single number repeated to the shape that the others call for."""
    shapes = {name: array.shape for name, array in given.items() if array.ndim}
    sizes = named_sizes(ports, shapes)
    feeds = dict(given)
    for name in given.keys() - shapes.keys():
        port = ports[name]
        shape: Any = [sizes.get(size) if isinstance(size, str) else size for size in port.shape]
        if None in shape:
            shape = next((shapes[x] for x in shapes if ports[x].shape == port.shape), None)
        if shape is None:
            raise SchemaError(
                f"input {name!r} is {port}, and no other input says how far to repeat one value"
            )
        feeds[name] = np.broadcast_to(given[name], shape)
    return feeds
