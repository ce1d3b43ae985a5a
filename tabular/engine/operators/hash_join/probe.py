"""A hash join's probe after the look-up: listing the pairs, and judging left rows by theirs."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tabular.devices.steps import Flow
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.jit import Array, Register, Scalar, i32, kernel
from tabular.jit.language import copy, grid, load_vector, prefetch, select, splat, store

_AHEAD = 8


class Cursor(IntEnum):
    """Where the listing of a block's pairs has got to."""

    ROW = 0
    #: How many of that row's pairs have been given.
    GIVEN = 1


class Pairs(NamedTuple):
    """Each is a register outside a kernel, and an array inside."""

    left: Any
    right: Any
    size: Any
    cursor: Any


def open_pairs(builder: PipelineBuilder) -> Pairs:
    """Go on to a level of pairs, for a step to list."""
    left, size = builder.levels.open(repeats=True)
    return Pairs(left, builder.program.vector(np.int32), size, builder.program.record(0, 0))


def add_pairs(
    builder: PipelineBuilder, firsts: Register, rows_by_key: tuple[Array, Array], pads: bool
) -> Pairs:
    """Go on with a row for each match. If it `pads`, a left row with none is paired with -1."""
    program, count = builder.program, builder.count
    pairs = open_pairs(builder)
    program.add(_list_pairs, firsts, count, *rows_by_key, pads, program.block_limit, pairs)
    return pairs


def add_outcomes(
    builder: PipelineBuilder,
    pairs: Pairs,
    passing: Register | None,
    count: Register,
    keeps_all: bool,
) -> Register:
    """From the left rows' level, go on with the `passing` pairs, and give their right rows.

    A left row with none is paired with -1. Unless it `keeps_all`, each has only its first.
    """
    program = builder.program
    right, has_match = program.vector(np.int32), program.record(0)
    outputs = *builder.levels.open(repeats=True), right
    program.add(_judge_pairs, pairs, passing, count, keeps_all, has_match, *outputs)
    return right


def add_counts(
    builder: PipelineBuilder, pairs: Pairs, passing: Register | None, count: Register
) -> Register:
    """From the left rows' level, go on with each one once, and give its `passing` pairs' number."""
    program = builder.program
    outputs = *builder.levels.open(repeats=True), (counts := program.vector(np.int64))
    program.add(_count_pairs, pairs, passing, count, program.record(0), *outputs)
    return counts


def add_null_padding(
    builder: PipelineBuilder, rows: Register, matched: Array | None
) -> tuple[Register, Register]:
    """The right rows with 0 for -1, and where they were not that. `matched[row + 1]` is set."""
    in_range, found = builder.program.vector(np.int32), builder.program.vector(np.bool_)
    builder.program.add(_pad, rows, builder.count, matched, in_range, found)
    return in_range, found


@kernel
def is_found(row: Scalar) -> Scalar:
    return row >= 0


@kernel
def is_missing(row: Scalar) -> Scalar:
    return row < 0


@kernel
def _list_pairs(
    firsts: Array, count: Array, starts: Array, rows: Array, pads: bool, limit: Array, pairs: Pairs
) -> int:
    row, given = pairs.cursor[Cursor.ROW], pairs.cursor[Cursor.GIVEN]
    total, most, last = 0, limit[0], count[0] - 1
    while row <= last and total < most:
        prefetch(starts, firsts[min(row + _AHEAD, last)])
        if firsts[row] < 0:
            pairs.left[total], pairs.right[total] = row, -1
            total, row = total + pads, row + 1
            continue
        start, stop = starts[firsts[row]] + given, starts[firsts[row] + 1]
        size = min(stop - start, most - total)
        for k in range(0, size, 8):
            # Most keys have few rows, which one vector holds; the next key overwrites the excess.
            store(pairs.left, total + k, splat(i32(row), 8))
            if start + k + 8 <= len(rows):
                store(pairs.right, total + k, load_vector(rows, start + k, 8))
            else:
                copy(pairs.right, total + k, rows, start + k, size - k)
        total += size
        row, given = (row + 1, 0) if start + size == stop else (row, given + size)
    pairs.size[0], pairs.cursor[Cursor.GIVEN] = total, given
    pairs.cursor[Cursor.ROW] = row if row <= last else 0
    return Flow.MORE if row <= last else Flow.NEXT if total else Flow.BACK


@kernel
def _is_last(pairs: Pairs, k: int) -> Scalar:
    """Whether a pair's left row has no more, in this block or the next."""
    if k + 1 < pairs.size[0]:
        return pairs.left[k + 1] != pairs.left[k]
    return pairs.cursor[Cursor.GIVEN] == 0


@kernel
def _judge_pairs(
    pairs: Pairs,
    passing: Array,
    count: Array,
    keeps_all: bool,
    has_match: Array,
    left: Array,
    kept: Array,
    right: Array,
) -> int:
    total, seen, matched, size = 0, 0, has_match[0] != 0, pairs.size[0]
    for k in range(size):
        passes = seen < count[0] and passing[seen] == k
        is_last = _is_last(pairs, k)
        left[total], right[total] = pairs.left[k], select(passes, pairs.right[k], -1)
        total += select(passes, keeps_all | ~matched, is_last & ~matched)
        seen, matched = seen + passes, (matched | passes) & ~is_last
    if matched and not keeps_all:  # the rest of its pairs need not be listed
        pairs.cursor[Cursor.ROW], pairs.cursor[Cursor.GIVEN] = pairs.left[size - 1] + 1, 0
    kept[0], has_match[0] = total, matched & keeps_all
    return Flow.NEXT if total else Flow.BACK


@kernel
def _count_pairs(
    pairs: Pairs, passing: Array, count: Array, so_far: Array, left: Array, kept: Array, out: Array
) -> int:
    total, seen, matches = 0, 0, so_far[0]
    for k in range(pairs.size[0]):
        passes, is_last = seen < count[0] and passing[seen] == k, _is_last(pairs, k)
        left[total], out[total] = pairs.left[k], matches + passes
        total, seen, matches = total + is_last, seen + passes, select(is_last, 0, matches + passes)
    kept[0], so_far[0] = total, matches
    return Flow.NEXT if total else Flow.BACK


@kernel
def _pad(rows: Array, count: Array, matched: Array | None, in_range: Array, found: Array) -> None:
    for k in grid(count[0]):
        in_range[k], found[k] = max(rows[k], 0), rows[k] >= 0
    if matched is not None:
        for k in range(count[0]):
            if not matched[rows[k] + 1]:
                matched[rows[k] + 1] = True
