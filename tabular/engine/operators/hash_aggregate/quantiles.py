"""Quantiles by group, selected without sorting."""

from __future__ import annotations

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.ordinals import from_ordinal
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType, DType
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.engine.keys.normalisation import numeric_key
from tabular.jit import Array, Scalar, kernel, u64
from tabular.jit.language import grid, type_of

_MICROSECONDS_A_DAY = 86_400 * 10**6


def quantile(
    groups: Groups,
    column: FixedColumn,
    wanted: Array | None,
    kind: DataType,
    quantile: float,
    interpolation: str,
) -> Column:
    values = numeric_key(column).values.numpy()
    starts, ordinals = arrange(groups, wanted, values)
    sizes = np.diff(starts)
    exact = np.maximum(sizes - 1, 0) * quantile
    rounded = {"nearest": np.floor(exact + 0.5), "higher": np.ceil(exact)}.get(
        interpolation, np.floor(exact)
    )
    lower, higher = (empty(groups.size, values.dtype) for _ in range(2))
    cost = 4 + 4 * len(ordinals) // max(groups.size, 1)
    CPU.launch(
        _select, groups.size, ordinals, starts, rounded.astype(np.int64), lower, higher, cost=cost
    )
    share = exact - rounded if interpolation in ("linear", "midpoint") else np.zeros_like(exact)
    if interpolation == "midpoint":
        share = np.where(share > 0, 0.5, 0)
    if isinstance(kind, DType):
        result = _between(lower.astype(np.float64), higher.astype(np.float64), share)
    else:
        scale = _MICROSECONDS_A_DAY if column.type is types.date else 1
        lower, higher = lower.astype(np.int64) * scale, higher.astype(np.int64) * scale
        result = lower + np.rint((higher - lower).view(np.uint64) * share).astype(np.uint64).view(
            np.int64
        )
    return FixedColumn(kind, result, None if sizes.all() else sizes > 0)


def _between(lower: Array, higher: Array, share: Array) -> Array:
    with np.errstate(all="ignore"):
        gap = higher - lower
        mixed = np.where(
            np.isfinite(gap), lower + gap * share, lower * (1 - share) + higher * share
        )
    return np.where((share == 0) | (lower == higher), lower, mixed)


@kernel
def _select(
    start: int,
    stop: int,
    ordinals: Array,
    starts: Array,
    places: Array,
    lower: Array,
    higher: Array,
) -> None:
    """The value at each group's place in order, and the one after it."""
    for group in grid(start, stop):
        here = after = u64(0)
        if starts[group] < starts[group + 1]:
            here, after = _nth_and_next(ordinals[starts[group] : starts[group + 1]], places[group])
        lower[group] = from_ordinal(here, type_of(lower))
        higher[group] = from_ordinal(after, type_of(lower))


@kernel
def _nth_and_next(words: Array, n: int) -> tuple[Scalar, Scalar]:
    low, high, noise = 0, len(words), u64(len(words))
    while high - low > 1:
        # Pivots from shifting places keep any order of the input from being a bad one.
        noise = noise * 6364136223846793005 + 1442695040888963407
        size = u64(high - low)
        a, b = (
            words[low + int((noise >> 43) * size >> 21)],
            words[low + int((noise >> 22 & 0x1FFFFF) * size >> 21)],
        )
        c = words[(low + high) // 2]
        pivot = max(min(a, b), min(max(a, b), c))
        below = _move_below(words, low, high, pivot)
        if n < below:
            high = below
        elif below > low:
            low = below
        else:
            low = high if pivot == ~u64(0) else _move_below(words, low, high, pivot + 1)
            if n < low:
                break
    after = words[min(n + 1, len(words) - 1)]
    for i in range(n + 1, len(words)):
        after = min(after, words[i])
    return words[n], after


@kernel
def _move_below(words: Array, start: int, stop: int, pivot: Scalar) -> int:
    """Move the words below the pivot to the front, without a branch; return where they end."""
    end = start
    for i in range(start, stop):
        word = words[i]
        words[i], words[end] = words[end], word
        end += word < pivot
    return end
