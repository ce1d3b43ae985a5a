"""Dynamic axes of an exported model.

A trace has sizes, not names for them. So the function is traced for several sizes: the sketches
must be the same but for constants that are products of those sizes, which are then computed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import require_choice
from tabular.jit import Array
from tabular.models.graph_builder import OnnxNode, Sketch, Wire
from tabular.tensors.layout import Shape

#: For each named size, the inputs and axes that have it.
Places = dict[str, list[tuple[str, int]]]
#: A value for each named size, in their order.
Sizes = tuple[int, ...]

#: Small sizes show special cases, and a large one any cut-off such as `x[:100]`.
LARGE_SIZE = 100_003
#: Safe to trace only once the function is seen to make no array that grows with the size.
HUGE_SIZE = 2**40


def find_dynamic_axes(dynamic: Any, shapes: Mapping[str, Shape]) -> Places:
    """What `export_onnx`'s `dynamic` asks for. Unnamed axes at one position have one size."""
    if isinstance(dynamic, bool | np.bool_):
        dynamic = [name for name, shape in shapes.items() if shape] or list(shapes)
    is_several = isinstance(dynamic, Collection) and not isinstance(dynamic, str)
    places: Places = {}
    for name in list(dynamic) if is_several else [dynamic]:
        require_choice("dynamic", name, shapes)
        asked = dynamic[name] if isinstance(dynamic, Mapping) else True
        for axis, label in _label_axes(name, asked, len(shapes[name])).items():
            places.setdefault(label, []).append((name, axis))
    for label, found in places.items():
        if len({shapes[name][axis] for name, axis in found}) > 1:
            sizes = ", ".join(f"{shapes[name][axis]} in {name!r}" for name, axis in found)
            raise SchemaError(
                f"dynamic inputs must have as many {label}, but there are {sizes}; choose some, as "
                "in dynamic=['x'], or name their axes, as in dynamic={'x': {0: 'n'}, 'y': {0: 'm'}}"
            )
    return places


def _label_axes(name: str, asked: Any, rank: int) -> dict[int, str]:
    if asked is None or isinstance(asked, bool | np.bool_ | str):
        is_fixed = isinstance(asked, bool | np.bool_) and not asked
        asked = {} if is_fixed else {0: asked}
    elif not isinstance(asked, Mapping):
        asked = dict.fromkeys(asked if isinstance(asked, Collection) else [asked])
    labels = {}
    for axis, label in asked.items():
        is_number = isinstance(axis, int | np.integer) and not isinstance(axis, bool)
        if not (is_number and -rank <= axis < rank):
            raise SchemaError(f"input {name!r} has {rank} axes, so axis {axis!r} cannot be dynamic")
        axis = int(axis) % rank
        unnamed = f"axis_{axis}" if axis else "rows"
        labels[axis] = label if label and isinstance(label, str) else unnamed
    return labels


def sizes_to_try(count: int, largest: int) -> Iterator[Sizes]:
    """All ones, then each size varied alone, and then all together, alike and not."""
    yield (1,) * count
    for position in range(count):
        yield from (_alone(position, size, count) for size in (2, 3, largest))
    if count > 1:
        yield (2,) * count
        yield tuple(range(3, 3 + 2 * count, 2))


def _alone(position: int, size: int, count: int) -> Sizes:
    return tuple(size if at == position else 1 for at in range(count))


def not_dynamic(places: Places, reason: str) -> SchemaError:
    sizes = " and ".join("number of rows" if x == "rows" else f"size of {x!r}" for x in places)
    return SchemaError(
        f"dynamic= needs a function that does the same for any {sizes}, but {reason}"
    )


def name_sizes(shapes: Mapping[Sizes, Sequence[Any]], places: Places) -> tuple[Any, ...]:
    """One shape for all the traces: each size is fixed, or one of the names, or else None."""

    def name_size(found: tuple[int, ...]) -> int | str | None:
        if len(set(found)) == 1:
            return found[0]
        return dict(zip(zip(*shapes, strict=True), places, strict=True)).get(found)

    return tuple(map(name_size, zip(*shapes.values(), strict=True)))


def merge_sketches(sketches: Mapping[Sizes, Sketch], places: Places) -> Sketch:
    """One sketch for any sizes, which it takes from the inputs."""
    sketch = sketches[(1,) * len(places)]
    if any(other.nodes != sketch.nodes for other in sketches.values()):
        raise not_dynamic(places, "its steps differ")
    body, replaced = list(sketch.nodes), []
    sizes = [
        sketch.node("Shape", [Wire(sketch, name, dtypes.int64)], dtypes.int64).op("Gather", axis)
        for (name, axis), *_ in places.values()
    ]
    for name in list(sketches[(2,) * len(places)].constants):
        found = {tried: each.constants[name] for tried, each in sketches.items()}
        factor = sketch.constants[name]
        if all(_is_same(array, factor) for array in found.values()):
            continue
        if (powers := _find_powers(found)) is None:
            reason = "one of its sizes or numbers is neither fixed nor a multiple of that"
            raise not_dynamic(places, reason)
        dtype = dtypes.from_numpy_dtype(factor.dtype)
        computed = sketch.constant(factor, dtype)
        for size, power in zip(sizes, powers, strict=True):
            for step in range(int(power.max())):  # times the size where the power has more to go
                grows = power > step
                by_size = size.cast(dtype) * sketch.constant(grows, dtype)
                computed *= by_size + sketch.constant(~grows, dtype)
        sketch.nodes.append(OnnxNode("Identity", (computed.name,), name, {}))
        replaced.append(name)
    for name in replaced:
        del sketch.constants[name]
    sketch.nodes = sketch.nodes[len(body) :] + body
    return sketch


def _is_same(one: Array, other: Array) -> bool:
    return one is other or (one.shape == other.shape and one.tobytes() == other.tobytes())


def _find_powers(found: Mapping[Sizes, Array]) -> list[Array] | None:
    """For each size, its power in each element of a constant; None if they are not products."""
    count = len(next(iter(found)))
    factor = found[(1,) * count]
    if factor.dtype.kind not in "iuf" or any(x.shape != factor.shape for x in found.values()):
        return None
    doubled = (found[_alone(position, 2, count)] for position in range(count))
    with np.errstate(all="ignore"):
        ratios = [np.where(x == factor, 1, x / factor.astype(np.float64)) for x in doubled]
    if not all(np.isin(ratio, (1, 2, 4, 8)).all() for ratio in ratios):
        return None
    powers = [np.asarray(np.log2(ratio), np.int64) for ratio in ratios]
    for sizes, array in found.items():
        exact = factor.astype(object) * prod(
            x ** p.astype(object) for x, p in zip(sizes, powers, strict=True)
        )
        expected = np.asarray(exact, factor.dtype if factor.dtype.kind == "f" else object)
        if not np.array_equal(array, expected):
            return None
    return powers
