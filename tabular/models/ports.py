"""A model's signature: the dtypes and shapes of its inputs and outputs, and values made to fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.frame.cell_text import escaped
from tabular.functions.scalar.cast.number_casts import converted_array
from tabular.jit import Array

#: By ONNX's name for an element type: ours, and its number in `TensorProto`.
ELEMENTS: dict[str, tuple[DataType, int]] = {
    "float": (dtypes.float32, 1),
    "uint8": (dtypes.uint8, 2),
    "int8": (dtypes.int8, 3),
    "uint16": (dtypes.uint16, 4),
    "int16": (dtypes.int16, 5),
    "int32": (dtypes.int32, 6),
    "int64": (dtypes.int64, 7),
    "string": (types.string, 8),
    "bool": (dtypes.bool_, 9),
    "float16": (dtypes.float16, 10),
    "double": (dtypes.float64, 11),
    "uint32": (dtypes.uint32, 12),
    "uint64": (dtypes.uint64, 13),
    "bfloat16": (dtypes.bfloat16, 16),
    "float8e4m3fn": (dtypes.float8_e4m3fn, 17),
    "float8e5m2": (dtypes.float8_e5m2, 19),
}
ELEMENT_CODES = dict(ELEMENTS.values())


class Port(NamedTuple):
    """A model's input or output. A size is a number, a name, or None where nothing is declared.

    onnxruntime gives the shape `()` both to a single number and to a tensor of unknown rank.
    """

    dtype: DataType
    shape: tuple[int | str | None, ...]

    def __repr__(self) -> str:
        return f"{self.dtype}[{sizes_text(self.shape)}]"


def fitted(name: str, port: Port, array: Array) -> Array:
    """The array in the port's dtype. Floats may be rounded, but no other value may change."""
    if not isinstance(wanted := port.dtype, DType):
        if not all(isinstance(item, str) for item in array.flat):
            raise SchemaError(f"input {name!r} takes strings, not {array.dtype}")
        return array.astype(object)
    given = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    flat = given.reshape(-1)
    converted, fits = converted_array(flat, wanted)
    if converted is not flat and (wanted.is_bool or wanted.is_integer) and fits.all():
        fits = converted.astype(flat.dtype) == flat
    if not fits.all():
        odd = flat[fits.argmin()].item()
        raise ComputeError(f"input {name!r} is {wanted}, which cannot hold {odd!r}")
    return converted.reshape(given.shape)


def sizes_text(shape: Sequence[Any]) -> str:
    return ", ".join("?" if size is None else escaped(str(size)) for size in shape)


def named_sizes(ports: Mapping[str, Port], shapes: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
    """What the shapes of some inputs make of each size that the model declares by a name."""
    sizes: dict[str, Any] = {}
    for name, shape in shapes.items():
        for declared, size in zip(ports[name].shape, shape, strict=False):
            if isinstance(declared, str):
                sizes.setdefault(declared, size)
    return sizes


def broadcast_scalars(ports: Mapping[str, Port], given: Mapping[str, Array]) -> dict[str, Array]:
    """The inputs, with each single number repeated to the shape that the others call for."""
    shapes = {name: array.shape for name, array in given.items() if array.ndim}
    sizes = named_sizes(ports, shapes)
    inputs = dict(given)
    for name in given.keys() - shapes.keys():
        port = ports[name]
        shape: Any = [sizes.get(size) if isinstance(size, str) else size for size in port.shape]
        if None in shape:
            shape = next((shapes[x] for x in shapes if ports[x].shape == port.shape), None)
        if shape is None:
            raise SchemaError(
                f"input {name!r} is {port}, and no other input says how far to repeat one value"
            )
        inputs[name] = np.broadcast_to(given[name], shape)
    return inputs
