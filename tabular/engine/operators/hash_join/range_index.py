"""The range join's index: lists the right rows that meet a left row's keys and inequalities.

Each key's rows are sorted by one right term, whose inequalities are binary searches. The others
prune a tree of maxima over that order, as in an augmented interval tree.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Batch, BytesColumn, Column, FixedColumn, types
from tabular.column.hashing import compare_bytes
from tabular.column.layouts import valid_in_all
from tabular.column.ordinals import ordinal
from tabular.column.take import gather, take, true_rows
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_ranges
from tabular.devices.steps import Flow, ThreadState
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.engine.keys.normalisation import is_word_key, numbers, word_key
from tabular.engine.operators.hash_join.probe import Cursor, Pairs, open_pairs
from tabular.engine.operators.sort.order_by import sort_order
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.expression_executor import Evaluator, evaluate
from tabular.errors import ComputeError
from tabular.functions.scalar.string_loops import Strings, strings_of
from tabular.jit import Array, Register, i64, kernel, u64
from tabular.jit.language import grid, local_array, select
from tabular.plan import calls, nodes
from tabular.plan.inequalities import Inequality
from tabular.plan.terms import SortKey, Term

# A node of the tree has 2 ** 3 children.
_LEVEL_BITS = 3
# The candidates that a left row is first given, if one match will settle it.
_FIRST_TRY = 32
_UNORDERED_BATCH = 1024
_LANES = 32
_MOST_INSERTION_SORTED = 48
# What counting a row's matches may cost, so that Ctrl-C is seen between a few thousand rows.
_COUNT_COST = 1024


class _Tree(NamedTuple):
    """Node `n` of a level holds a maximum for each of `width` inequalities, at `levels[level] + n`.

    Level 0 is the rows themselves. An upper bound's words are inverted, so greater always passes.
    """

    maxima: Array
    levels: Array
    width: int


class _Ranges(NamedTuple):
    """For each left row, its places in the sorted rows, and the least words that pass there."""

    starts: Any  # each is a register outside a kernel, and an array inside
    stops: Any
    least: Any


class _Walk(IntEnum):
    """How far a left row's matches have been found, and given."""

    PLACE = 0
    FOUND = 1
    TAKEN = 2


class _Scale:
    """A right term's values as uint64 `words` in the same order: ordinals, or else ranks."""

    def __init__(self, term: Term, column: Column) -> None:
        self.valid = column.valid
        self._sorted: Strings | None = None
        if is_word_key(column.type) and not types.is_text(column.type):
            self.words = _ordinals(column)
            return
        text = _as_text(column).with_validity(None)
        order = sort_order([text], [SortKey(term)])
        self._sorted, self.words = strings_of(take(text, order)), empty(len(text), np.uint64)
        self.words[order] = np.arange(len(text), dtype=np.uint64)

    def bounds(self, test: str, left: Column) -> tuple[str, Array]:
        """A test and a word for each left value, which pass the words that `test` would."""
        if self._sorted is None:
            return test, _ordinals(left)
        ranks = empty(len(left), np.uint64)
        _rank_strings(strings_of(_as_text(left)), self._sorted, test in (">", "<="), ranks)
        return ">=" if test[0] == ">" else "<", ranks


def _ordinals(column: Column) -> Array:
    _store_ordinals(word_key(column).values.numpy(), words := empty(len(column), np.uint64))
    return words


def _as_text(column: Column) -> Column:
    """A wide decimal as bytes that sort as it does."""
    if not isinstance(column, FixedColumn):
        return column
    words = np.array(column.values.numpy()[:, ::-1], ">u8", order="C")
    words[:, 0] ^= np.uint64(1 << 63)
    offsets = np.arange(len(column) + 1) * (8 * words.shape[1])
    return BytesColumn(types.binary, offsets, words.reshape(-1).view(np.uint8))


def index_ranges(
    node: nodes.Join, inequalities: Sequence[Inequality], right: Batch, firsts: Array
) -> RangeIndex | None:
    """`firsts` has the first row with each right row's key, or -1."""
    scales = {}
    for term in dict.fromkeys(x.right for x in inequalities):
        # It is an error only if a pair comes to need that value, which the condition will tell.
        with suppress(ComputeError):
            scales[term] = _Scale(term, evaluate([term], right)[0])
    usable = [x for x in inequalities if x.right in scales]
    return RangeIndex(node, usable, scales, firsts) if usable else None


def _sort_term(inequalities: Sequence[Inequality]) -> Term:
    """The right term that most looks like an end of a band or of an interval."""

    def likeness(one: Inequality) -> list[tuple[bool, ...]]:
        return [
            (x.right == one.right, x.left.columns == one.left.columns, x.left.type == one.left.type)
            for x in inequalities
            if x.is_lower_bound != one.is_lower_bound
        ]

    return max(inequalities, key=lambda x: max(likeness(x), default=())).right


class RangeIndex:
    def __init__(
        self,
        node: nodes.Join,
        inequalities: Sequence[Inequality],
        scales: dict[Term, _Scale],
        firsts: Array,
    ) -> None:
        assert node.condition is not None
        self._node, self._inequalities, self._scales = node, inequalities, scales
        parts = calls.parts_of(node.condition)
        # Another conjunct may keep a left row from a term that would fail for it.
        is_guarded = len(parts) > 1
        for x in inequalities:
            if x.is_exact and not (x.left.can_fail and is_guarded):
                parts = [part for part in parts if part != x.conjunct]
        self._settled = set(calls.parts_of(node.condition)).difference(parts)
        #: What the pairs that this lists have still to pass.
        self.residual = calls.all_of(parts) if parts else None

        sorted_by = _sort_term(inequalities)
        self._in_tree = [x for x in inequalities if x.right != sorted_by]
        words = scales[sorted_by].words
        wanted = valid_in_all(firsts >= 0, *(scale.valid for scale in scales.values()))
        assert wanted is not None
        rows = true_rows(wanted)
        rows = gather(rows, sort_order([numbers(gather(words, rows))], [SortKey(sorted_by)]))
        self._starts, places = arrange(Groups(gather(firsts, rows), len(firsts)))
        self._rows = gather(rows, places)
        self._sorted = gather(words, self._rows)
        self._tree = self._build_tree()
        if self._in_tree:
            # No row before the first at which this passes can match, so a walk starts there.
            self._reach = empty(len(self._rows), np.uint64)
            _running_maxima(self._starts, self._tree, self._reach)
        for scale in scales.values():
            del scale.words

    def _build_tree(self) -> _Tree:
        leaves = empty((len(self._rows), len(self._in_tree)), np.uint64)
        for k, x in enumerate(self._in_tree):
            words = gather(self._scales[x.right].words, self._rows)
            leaves[:, k] = words if x.is_lower_bound else ~words
        levels = [leaves]
        while len(levels[-1]) > 1 and self._in_tree:
            firsts = np.arange(0, len(levels[-1]), 1 << _LEVEL_BITS)
            levels.append(np.maximum.reduceat(levels[-1], firsts))
        offsets = np.array([*accumulate(map(len, levels[:-1]), initial=0)], np.int64)
        return _Tree(np.concatenate(levels).reshape(-1), offsets, len(self._in_tree))

    def add_pairs(self, builder: PipelineBuilder, firsts: Register, pads: bool) -> Pairs:
        """As `probe.add_pairs`, for the pairs that meet the inequalities."""
        node, program, count = self._node, builder.program, builder.count
        ranges = self._add_search(builder, firsts)
        wants_all = node.kind in ("inner", "left", "full")
        is_ordered = wants_all and node.keeps_order
        # The second half is for sorting the first.
        found = program.array(2 * (len(self._rows) if is_ordered else _UNORDERED_BATCH), np.int32)
        manner = pads, is_ordered, not (wants_all or node.counts)
        state = program.record(*[0] * len(_Walk)), found, (pairs := open_pairs(builder))
        index = ranges, self._tree, self._rows
        program.add(_list_pairs, count, *index, *manner, program.block_limit, *state)
        return pairs

    def add_counts(self, builder: PipelineBuilder, firsts: Register, most: int) -> Register:
        """For each left row, how many pairs `add_pairs` would list, up to `most`, as int64."""
        ranges, count = self._add_search(builder, firsts), builder.count
        counts = builder.program.vector(np.int64)

        def count_matches(state: ThreadState) -> Flow:
            arrays = _Ranges._make(state[x] for x in ranges), self._tree, most, state[counts]
            cost = _COUNT_COST if self._in_tree and most > 1 else 1
            parallel_ranges(lambda a, b: _count_matches(a, b, *arrays), int(state[count][0]), cost)
            return Flow.NEXT

        builder.program.add_python(count_matches)
        return counts

    def _add_search(self, builder: PipelineBuilder, firsts: Register) -> _Ranges:
        program, width = builder.program, len(self._in_tree)
        names = sorted({name for x in self._inequalities for name in x.left.columns})
        read = builder.batch_reader({name: builder.scope[name] for name in names})
        can_fail = any(x.left.can_fail for x in self._inequalities)
        vectors = (program.vector(np.int64) for _ in range(2))
        ranges = _Ranges(*vectors, program.vector(np.uint64, max(width, 1)))  # type: ignore[call-arg]

        def search(state: ThreadState) -> Flow:
            batch = read(state)
            starts, stops, least = (state[x] for x in ranges)
            _find_keys(state[firsts][: len(batch)], self._starts, starts, stops)
            least[: width * len(batch)] = 0
            if can_fail:  # it must not see a row that has no pair
                has_pair = (starts < stops)[: len(batch)]
                columns = batch.columns.items()
                batch = Batch(
                    {k: x.with_validity(valid_in_all(x.valid, has_pair)) for k, x in columns}
                )
            for x in self._inequalities:
                if (self, x.left) not in state.local:
                    state.local[self, x.left] = Evaluator([x.left])
                try:
                    (left,) = state.local[self, x.left].columns(batch)
                except ComputeError:
                    if x.conjunct in self._settled:
                        raise
                    continue  # the residual raises it, if a pair gets that far
                test, words = self._scales[x.right].bounds(x.test, left)
                if left.valid is not None:
                    stops[: len(batch)] *= left.valid
                if x in self._in_tree:
                    words, k = words if test[0] == ">" else ~words, self._in_tree.index(x)
                    if "=" not in test:
                        words += np.uint64(1)
                        stops[: len(batch)] *= words != 0
                    least[k : width * len(batch) : width] = words
                    if not k:
                        _narrow(words, self._reach, True, starts, stops, starts)
                else:
                    ends = starts if test[0] == ">" else stops
                    _narrow(words, self._sorted, test in (">=", "<"), starts, stops, ends)
            return Flow.NEXT

        program.add_python(search)
        return ranges


@kernel
def _store_ordinals(values: Array, words: Array) -> None:
    for i in grid(len(values)):
        words[i] = ordinal(values[i])


@kernel
def _rank_strings(strings: Strings, ordered: Strings, with_equal: bool, ranks: Array) -> None:
    """How many of the `ordered` strings are before each string, or also equal to it."""
    for i in range(len(ranks)):
        start, size = strings.starts[i], strings.stops[i] - strings.starts[i]
        low, high = 0, len(ordered.stops)
        while low < high:
            middle = (low + high) // 2
            at, length = ordered.starts[middle], ordered.stops[middle] - ordered.starts[middle]
            if compare_bytes(ordered.data, at, length, strings.data, start, size) < i64(with_equal):
                low = middle + 1
            else:
                high = middle
        ranks[i] = low


@kernel
def _find_keys(firsts: Array, key_starts: Array, starts: Array, stops: Array) -> None:
    for i in range(len(firsts)):
        starts[i], stops[i] = key_starts[max(firsts[i], 0)], key_starts[firsts[i] + 1]


@kernel
def _narrow(
    words: Array, ordered: Array, or_equal: bool, starts: Array, stops: Array, ends: Array
) -> None:
    """Set `ends` to the first place in each range that is above its word, or equal to it."""
    # Several binary searches take each step together, so that their cache misses overlap.
    lows, sizes = local_array(_LANES, i64), local_array(_LANES, i64)
    for base in range(0, len(words), _LANES):
        lanes, longest = min(len(words) - base, _LANES), 0
        for k in range(lanes):
            lows[k], sizes[k] = starts[base + k], max(stops[base + k] - starts[base + k], 0)
            longest = max(longest, sizes[k])
        while longest:
            for k in range(lanes):
                half, word = sizes[k] >> 1, words[base + k]
                found = ordered[min(lows[k] + half, len(ordered) - 1)]
                is_before = (sizes[k] > 0) & ((found < word) | ((found == word) & ~or_equal))
                lows[k] += select(is_before, half + 1, 0)
                sizes[k] = select(is_before, sizes[k] - half - 1, half)
            longest >>= 1
        for k in range(lanes):
            ends[base + k] = lows[k]


@kernel
def _running_maxima(key_starts: Array, tree: _Tree, out: Array) -> None:
    for key in range(len(key_starts) - 1):
        greatest = u64(0)
        for place in range(key_starts[key], key_starts[key + 1]):
            greatest = max(greatest, tree.maxima[place * tree.width])
            out[place] = greatest


@kernel
def _next_match(place: int, stop: int, ranges: _Ranges, row: int, tree: _Tree) -> int:
    """The first place from this one on that passes a left row's bounds, or else at least `stop`."""
    level = 0
    while place < stop:
        node, passes = place >> _LEVEL_BITS * level, True
        for k in range(tree.width):
            greatest = tree.maxima[(tree.levels[level] + node) * tree.width + k]
            passes &= greatest >= ranges.least[row * tree.width + k]
        if passes and not level:
            break
        if passes:
            level -= 1
            continue
        place = node + 1 << _LEVEL_BITS * level
        # A parent covers its children that are behind too, so go up only at the first of them.
        while level + 1 < len(tree.levels) and not place & (1 << _LEVEL_BITS * (level + 1)) - 1:
            level += 1
    return place


@kernel
def _count_matches(
    start: int, stop: int, ranges: _Ranges, tree: _Tree, most: int, counts: Array
) -> None:
    for row in range(start, stop):
        place, end = ranges.starts[row], ranges.stops[row]
        count = 0 if tree.width else min(max(end - place, 0), most)
        while tree.width and count < most and place < end:
            place = _next_match(place, end, ranges, row, tree) + 1
            count += place <= end
        counts[row] = count


@kernel
def _list_pairs(
    count: Array,
    ranges: _Ranges,
    tree: _Tree,
    rows: Array,
    pads: bool,
    is_ordered: bool,
    wants_one: bool,
    limit: Array,
    walk: Array,
    found: Array,
    pairs: Pairs,
) -> int:
    row, given = pairs.cursor[Cursor.ROW], pairs.cursor[Cursor.GIVEN]
    place, size, taken = walk[_Walk.PLACE], walk[_Walk.FOUND], walk[_Walk.TAKEN]
    total, most = 0, limit[0]
    while row < count[0] and total < most:
        stop = ranges.stops[row]
        if not given:
            place, size, taken = ranges.starts[row], 0, 0
        if taken == size:
            room = min(len(found) // 2, _FIRST_TRY + given) if wants_one else len(found) // 2
            size = taken = 0
            while True:  # it ends at the match after these, to know whether there is one
                place = _next_match(place, stop, ranges, row, tree)
                if place >= stop or size == room:
                    break
                found[size], size, place = rows[place], size + 1, place + 1
            if is_ordered:
                _sort_rows(found, size)
        if not size:
            pairs.left[total], pairs.right[total] = row, -1
            total += pads
        step = min(size - taken, most - total)
        for k in range(step):
            pairs.left[total + k], pairs.right[total + k] = row, found[taken + k]
        total, taken, given = total + step, taken + step, given + step
        if taken == size and place >= stop:
            row, given = row + 1, 0
        elif wants_one:
            break
    walk[_Walk.PLACE], walk[_Walk.FOUND], walk[_Walk.TAKEN] = place, size, taken
    pairs.size[0], pairs.cursor[Cursor.GIVEN] = total, given
    pairs.cursor[Cursor.ROW] = row if row < count[0] else 0
    return Flow.MORE if row < count[0] else Flow.NEXT if total else Flow.BACK


@kernel
def _sort_rows(rows: Array, size: int) -> None:
    """Sort the first `size` in place: by insertion, or by radix through as many after them."""
    falls = 0
    for i in range(1, size):
        falls += rows[i] < rows[i - 1]
    if falls and size <= _MOST_INSERTION_SORTED:
        for i in range(1, size):
            row, k = rows[i], i
            while k and rows[k - 1] > row:
                rows[k], k = rows[k - 1], k - 1
            rows[k] = row
    elif falls:
        ends = local_array(257, i64)
        for digit in range(4):
            source, target = (digit & 1) * size, (~digit & 1) * size
            for k in range(257):
                ends[k] = 0
            for i in range(size):
                ends[(rows[source + i] >> 8 * digit & 255) + 1] += 1
            for k in range(256):
                ends[k + 1] += ends[k]
            for i in range(size):
                byte = rows[source + i] >> 8 * digit & 255
                rows[target + ends[byte]] = rows[source + i]
                ends[byte] += 1
