"""Collation: a batch as the NumPy, PyTorch or TensorFlow arrays that a training loop takes."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, Schema, types
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError, TabularError
from tabular.frame.padding import make_pad_item, pad_lists
from tabular.frame.series import Series
from tabular.functions.scalar.arguments import require_choice
from tabular.jit import Array
from tabular.plan.expr.base import whole_number


class Collator:
    """Checks once that a framework can hold every column, and then converts batch after batch."""

    def __init__(
        self, schema: Schema, pad: Any, pad_to: Any, truncate: bool, framework: str
    ) -> None:
        require_choice("framework", framework, ("numpy", "torch", "tensorflow"))
        self._framework, self._truncate = framework, truncate
        for option, given in ("pad", pad), ("pad_to", pad_to):
            for name in given if isinstance(given, Mapping) else ():
                if not isinstance(schema.type_of(name), types.List):
                    raise SchemaError(f"{option}= names column {name!r}, which is not a list")
        if pad_to is None and truncate:
            raise SchemaError("truncate= needs a length to cut lists to; give pad_to=")
        if not isinstance(pad_to, Mapping):
            pad_to = {} if pad_to is None else dict.fromkeys(schema, pad_to)
        self._widths = {name: whole_number("pad_to", x, 1) for name, x in pad_to.items()}
        self._fillers = {}
        for name, kind in schema.items():
            item = kind.item if isinstance(kind, types.List) else kind
            if not self._holds(item):
                raise SchemaError(
                    f"column {name!r} is {kind}, which a {framework} batch cannot hold; "
                    "cast it or leave it out"
                )
            if isinstance(kind, types.List):
                self._fillers[name] = _filler_of(name, item, pad, schema)
        try:
            self._library = import_module(framework)
        except ImportError as error:
            raise TabularError(
                f"framework={framework!r} needs {framework}; install it with: "
                f"pip install {framework}"
            ) from error

    def _holds(self, kind: DataType) -> bool:
        is_time = types.is_temporal(kind) and self._framework == "numpy"
        return isinstance(kind, DType | types.TensorType) or types.is_text(kind) or is_time

    def __call__(self, batch: Batch) -> dict[str, Any]:
        arrays = {}
        for name, column in batch.columns.items():
            _refuse_nulls(name, column)
            if isinstance(column, ListColumn):
                items, mask = pad_lists(column, self._fillers[name], self._width(name, column))
                _refuse_nulls(name, items)
                flat = _own_array(name, items)
                arrays[name] = flat.reshape(*mask.shape, *flat.shape[1:])
                arrays[f"{name}_mask"] = mask
            else:
                arrays[name] = _own_array(name, column)
        return {name: self._convert(array) for name, array in arrays.items()}

    def _width(self, name: str, column: ListColumn) -> int | None:
        width = self._widths.get(name)
        if width and not self._truncate and (most := np.diff(column.offsets.numpy()).max()) > width:
            raise ComputeError(
                f"column {name!r} has a list of {most:,} items, but pad_to is {width:,}; "
                "raise it, filter such rows out, or pass truncate=True"
            )
        return width

    def _convert(self, array: Array) -> Any:
        library = self._library
        if self._framework == "numpy":
            return array
        if self._framework == "tensorflow":
            return library.convert_to_tensor(array, library.string if array.dtype == "O" else None)
        if array.dtype == object:
            return array.tolist()  # PyTorch has no text, and its own loaders give lists
        if array.dtype.name.startswith(("bfloat", "float8")):
            bits = library.from_numpy(array.view(f"i{array.itemsize}"))
            return bits.view(getattr(library, array.dtype.name))
        return library.from_numpy(array)


def _filler_of(name: str, item: DataType, pad: Any, schema: Schema) -> Column:
    value = pad.get(name) if isinstance(pad, Mapping) else pad
    if value is None:
        raise SchemaError(
            f"column {name!r} holds lists, which may differ in length; give a value to fill them "
            "out with, as in pad=0, or cast it to a tensor type"
        )
    if f"{name}_mask" in schema:
        raise SchemaError(f"the mask of {name!r} would replace column '{name}_mask'; rename one")
    try:
        return make_pad_item(value, item)
    except SchemaError as error:
        raise SchemaError(f"column {name!r}: {error}; pad= also takes a dict by column") from None


def _refuse_nulls(name: str, column: Column) -> None:
    if column.null_count:
        raise ComputeError(
            f"column {name!r} has a null, which a batch cannot hold; "
            "use fill_null or drop_nulls first"
        )


def _own_array(name: str, column: Column) -> Array:
    if isinstance(column, FixedColumn) and isinstance(column.type, DType | types.TensorType):
        return column.values.numpy().copy()
    return np.array(Series(name, column, {}).to_numpy())
