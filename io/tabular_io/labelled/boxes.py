"""Hyperslabs: cutting an array into runs of consecutive elements, and covering a selection."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from tabular.jit import Array

Box: TypeAlias = tuple[slice, ...]
#: Rising positions along one dimension.
Positions: TypeAlias = range | Array


def boxes(
    shape: Sequence[int], size: int, grains: Sequence[int] = (), firsts: Sequence[int] = ()
) -> Iterator[Box]:
    """The array in row-major order, in boxes of at most `size` elements.

    Where they can, they end where a chunk of shape `grains` does, in an array of which this one is
    the part from `firsts` on.

    >>> [(box[0].start, box[0].stop) for box in boxes((10, 2), 11, (4, 2), (1, 0))]
    [(0, 3), (3, 7), (7, 10)]
    """
    if prod(shape) <= size:
        yield from [tuple(slice(0, n) for n in shape)] * (0 not in shape)
        return
    axis = next(k for k in range(len(shape)) if prod(shape[k + 1 :]) <= size)
    step, phase = size // prod(shape[axis + 1 :]), 0
    if grains and grains[axis] <= step:
        step, phase = step - step % grains[axis], firsts[axis] % grains[axis] if firsts else 0
    inner = [slice(0, n) for n in shape[axis + 1 :]]
    for outer in product(*map(range, shape[:axis])):
        for start in range(-phase, shape[axis], step):
            run = slice(max(start, 0), min(start + step, shape[axis]))
            yield (*(slice(k, k + 1) for k in outer), run, *inner)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(run.stop - run.start for run in box)


def covering(wanted: Array, grain: int) -> Positions:
    """The wanted positions, and those between two of them where no whole chunk is passed over.

    >>> covering(np.isin(np.arange(20), [1, 5, 17]), 4).tolist()
    [1, 2, 3, 4, 5, 17]
    """
    if not len(hits := np.flatnonzero(wanted)):
        return range(0)
    gaps = np.flatnonzero(np.diff(hits // grain) > 1)
    if not len(gaps):
        return range(hits[0], hits[-1] + 1)
    ends = zip(hits[[0, *gaps + 1]], hits[[*gaps, -1]], strict=True)
    return np.concatenate([np.arange(first, last + 1) for first, last in ends])


def runs_of(positions: Positions) -> list[slice]:
    if isinstance(positions, range):
        return [slice(positions.start, positions.stop)]
    parts = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    return [slice(int(part[0]), int(part[-1]) + 1) for part in parts]
