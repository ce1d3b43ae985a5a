"""Freeing an exported model's number of rows.

A trace has sizes, not names for them. So the function is traced for several numbers of rows: the
sketches must be the same but for constants that are multiples of it, which are then computed.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.models.wires import Node, Sketch, Wire

#: The smallest show special cases, and the largest any cut-off such as `x[:100]`.
TRIED_ROWS = (1, 2, 3, 100_003)


def not_free(reason: str) -> SchemaError:
    return SchemaError(
        f"dynamic= needs a function that does the same for any number of rows, but {reason}"
    )


def with_free_rows(sketches: Mapping[int, Sketch], counted: str) -> Sketch:
    """One sketch for any number of rows, which it takes from the input `counted`."""
    sketch = sketches[1]
    if any(other.nodes != sketch.nodes for other in sketches.values()):
        raise not_free("its steps differ")
    body, replaced = list(sketch.nodes), []
    shape = sketch.node("Shape", [Wire(sketch, counted, dtypes.int64)], dtypes.int64)
    rows = shape.op("Gather", 0)
    for name in list(sketches[2].constants):
        found = {count: each.constants[name] for count, each in sketches.items()}
        if all(_is_same(array, found[1]) for array in found.values()):
            continue
        dtype, each_row = dtypes.from_numpy_dtype(found[1].dtype), _for_each_row(found)
        computed = rows.cast(dtype) * sketch.constant(each_row, dtype)
        computed += sketch.constant(found[1] - each_row, dtype)
        sketch.nodes.append(Node("Identity", (computed.name,), name, {}))
        replaced.append(name)
    for name in replaced:
        del sketch.constants[name]
    sketch.nodes = sketch.nodes[len(body) :] + body
    return sketch


def _is_same(one: Array, other: Array) -> bool:
    return one is other or (one.shape == other.shape and one.tobytes() == other.tobytes())


def _for_each_row(found: Mapping[int, Array]) -> Array:
    """By how much each row adds to a constant, of which each element is fixed or a multiple."""
    first = found[1]
    if first.dtype.kind in "iuf" and all(array.shape == first.shape for array in found.values()):
        step: Array = np.where(found[2] == first, 0, first).astype(first.dtype)
        if all(np.array_equal(x, first - step + step * np.int64(n)) for n, x in found.items()):
            return step
    raise not_free("one of its sizes or numbers is neither fixed nor a multiple of that")
