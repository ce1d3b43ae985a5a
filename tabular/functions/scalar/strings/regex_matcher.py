"""A backtracking regex matcher, with SIMD scans for classes and literals.

A loop may take only so many steps for each byte that it is given. Past that it gives up, by asking
for its service, and RE2 takes its strings. So the time stays linear.
"""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular.column.hashing import short_word
from tabular.devices.steps import Flow
from tabular.functions.scalar.string_loops import Strings, TextBuffer, append
from tabular.functions.scalar.strings.regex_compiler import (
    INSTRUCTION_WORDS,
    LAST_BYTES,
    NO_START,
    UNBOUNDED,
    WORD_CLASS,
    Op,
    Regex,
)
from tabular.functions.scalar.strings.string_kernels import continues, find
from tabular.jit import Array, i64, kernel, u8, u64
from tabular.jit.language import bitmask, load_vector, local_array, select, trailing_zeros

_LANES = 64
_SLOTS = 20
_STACK_WORDS = 3 * 512
_FIRST_STEPS, _STEPS_FOR_A_STRING = 4096, 16
# RE2 takes about as long as so many steps for a byte: to test for a match, and to locate one.
STEPS_TO_TEST, STEPS_TO_LOCATE = 1, 3
# The long s and the Kelvin sign, which are cases of ASCII letters.
_ODD_CASES = np.frombuffer("\u017f\u212a".encode(), np.uint8)


class _Outcome(IntEnum):
    NONE = 0
    FOUND = 1
    GAVE_UP = 2


class Template(NamedTuple):
    """A replacement. A piece is a span of `data`, or a group's slot and -1."""

    data: Array
    pieces: Array


def parse_template(template: bytes) -> tuple[Template, frozenset[int]]:
    r"""A replacement in which `\1` is a group and `\\` a backslash; also the groups it names."""
    pieces: list[int] = []
    groups = set()
    for token in re.finditer(rb"\\([0-9])|\\(\\)|([^\\]+)", template):
        if token[1]:
            groups.add(int(token[1]))
        pieces += (2 * int(token[1]), -1) if token[1] else token.span(token.lastindex or 0)
    data = np.frombuffer(template + bytes(_LANES), np.uint8)
    return Template(data, np.array(pieces, np.int64)), frozenset(groups)


@kernel
def find_first_matches(
    strings: Strings,
    regex: Regex,
    steps: int,
    group: int,
    unset_is_empty: bool,
    found: Array,
    starts: Array,
    stops: Array,
) -> int:
    """Whether each string has a match in which a group took part, and that group's span."""
    slots, stack, budget = local_array(_SLOTS, i64), local_array(_STACK_WORDS, i64), _FIRST_STEPS
    for i in range(len(strings.stops)):
        start, stop = strings.starts[i], strings.stops[i]
        budget += _STEPS_FOR_A_STRING + steps * (stop - start)
        outcome, budget = _search(regex, strings.data, start, start, stop, slots, stack, budget)
        if outcome == _Outcome.GAVE_UP:
            return Flow.SERVICE
        is_set = outcome == _Outcome.FOUND and slots[2 * group] >= 0
        found[i] = is_set | (unset_is_empty & (outcome == _Outcome.FOUND))
        starts[i] = select(is_set, slots[2 * group], start)
        stops[i] = select(is_set, slots[2 * group + 1], start)
    return Flow.NEXT


@kernel
def replace_matches(
    strings: Strings,
    regex: Regex,
    template: Template,
    count: int,
    out: TextBuffer,
    starts: Array,
    stops: Array,
) -> int:
    """Replace the first `count` matches of each string, or all if it is negative."""
    slots, stack, budget = local_array(_SLOTS, i64), local_array(_STACK_WORDS, i64), _FIRST_STEPS
    data, pieces, end = strings.data, template.pieces, 0
    out.wanted[0] = 0
    for i in range(len(strings.stops)):
        start, stop = strings.starts[i], strings.stops[i]
        budget += _STEPS_FOR_A_STRING + STEPS_TO_LOCATE * (stop - start)
        starts[i], copied, position, left = end, start, start, count
        while left and position <= stop:
            outcome, budget = _search(regex, data, start, position, stop, slots, stack, budget)
            if outcome == _Outcome.GAVE_UP:
                return Flow.SERVICE
            if outcome == _Outcome.NONE:
                break
            if slots[1] == copied and left != count:  # an empty match where the last one ended
                position += 1
                continue
            end = _write(out, end, data, copied, slots[0])
            for k in range(0, len(pieces), 2):
                source, first, last = template.data, pieces[k], pieces[k + 1]
                if last < 0:
                    source, first, last = data, slots[first], slots[first + 1]
                end = _write(out, end, source, first, last)
            copied, position, left = slots[1], slots[1], left - 1
        end = stops[i] = _write(out, end, data, copied, stop)
    out.wanted[0] = end
    return Flow.SERVICE if end > len(out.data) else Flow.NEXT


@kernel
def _write(out: TextBuffer, end: int, data: Array, start: int, stop: int) -> int:
    """Append a span if there is room, and count it either way."""
    if start < stop and end + stop - start <= len(out.data):
        append(out.data, end, data, start, stop)
    return end + stop - start


@kernel
def _search(
    regex: Regex,
    data: Array,
    start: int,
    position: int,
    stop: int,
    slots: Array,
    stack: Array,
    budget: int,
) -> tuple[int, int]:
    """Find a string's leftmost match from a position on. Also gives the steps that are left."""
    if regex.ignores_case and position == start and _may_have_odd_case(data, start, stop):
        for k in range(2):
            if find(data, start, stop, _ODD_CASES[2 * k : 2 + 3 * k]) >= 0:
                return _Outcome.GAVE_UP, budget
    if start < stop and not regex.classes[LAST_BYTES + i64(data[stop - 1])]:
        return _Outcome.NONE, budget
    for k in range(_SLOTS):
        slots[k] = -1
    clue_at = -1
    while position <= stop:
        if regex.is_anchored:
            if position > start:
                break
        else:
            if len(regex.clue) and clue_at < position:
                clue_at = find(data, position, stop, regex.clue, u8(regex.ignores_case) << 5)
                if clue_at < 0:
                    break
            if regex.clue_leads:
                position = clue_at
            else:
                position = _pass_class(regex.classes[NO_START:], data, position, stop)
        end, resume, budget = _match_at(regex, data, start, position, stop, slots, stack, budget)
        if budget < 0:
            return _Outcome.GAVE_UP, budget
        if end >= 0:
            slots[0], slots[1] = position, end
            return _Outcome.FOUND, budget
        position = max(position + 1, resume)
    return _Outcome.NONE, budget


@kernel
def _may_have_odd_case(data: Array, start: int, stop: int) -> bool:
    if stop - start > _LANES or start + _LANES > len(data):
        return True
    return bool(bitmask(load_vector(data, start, _LANES) >= _ODD_CASES[0]) != 0)


@kernel
def _match_at(
    regex: Regex,
    data: Array,
    start: int,
    position: int,
    stop: int,
    slots: Array,
    stack: Array,
    budget: int,
) -> tuple[int, int, int]:
    """The end of a match that starts here or -1, the end of the leading run, and the steps left.

    A frame of the stack is an instruction to come back to, and two words that depend on it.
    """
    code, classes, place, depth, resume = regex.code, regex.classes, 0, 0, -1
    while budget >= 0 and depth < _STACK_WORDS:
        op, operand, after, fits = code[place], code[place + 1], place + INSTRUCTION_WORDS, True
        budget -= 1
        if op == Op.LITERAL:
            size = code[place + 2]
            fits = position + size <= stop and short_word(data, position, size) == u64(operand)
            position += size
        elif op == Op.RUN:
            shortest, end = _run(
                classes[operand:], code[place + 2], code[place + 3], data, position, stop
            )
            fits, budget, position = shortest >= 0, budget - (end - position >> 4), end
            if place == regex.leading_run and resume < 0:
                resume = end
            stack[depth], stack[depth + 1], stack[depth + 2] = place, end, shortest
            depth += select(fits & (end > shortest) & (code[place + 4] >= 0), 3, 0)
        elif op == Op.BRANCH:
            stack[depth], stack[depth + 1] = place, position
            depth, after = depth + select(code[place + 2] >= 0, 3, 0), operand
        elif op == Op.SAVE:
            stack[depth], stack[depth + 1] = place, slots[operand]
            depth, slots[operand] = depth + 3, position
        elif op == Op.MATCH:
            return position, resume, budget
        elif op == Op.WORD_BOUNDARY:
            is_after_word = position > start and classes[WORD_CLASS + i64(data[position - 1])] != 0
            fits = is_after_word != (
                position < stop and classes[WORD_CLASS + i64(data[position])] != 0
            )
        else:
            fits = position == select(op == Op.START, start, stop)
        while not fits:
            if not depth:
                return -1, resume, budget
            depth -= 3
            place, position = stack[depth], stack[depth + 1]
            if code[place] == Op.SAVE:
                slots[code[place + 1]] = position
            elif code[place] == Op.BRANCH:
                after, fits = code[place + 2], True
            else:  # the run gives characters back, until what follows it could start
                while not fits and position > stack[depth + 2]:
                    position -= 1
                    fits = classes[code[place + 4] + i64(data[position])] != 0
                budget -= stack[depth + 1] - position >> 2
                stack[depth + 1], after = position, place + INSTRUCTION_WORDS
                depth += select(fits, 3, 0)
        place = after
    return -1, resume, -1


@kernel
def _run(
    table: Array, least: int, most: int, data: Array, position: int, stop: int
) -> tuple[int, int]:
    """The ends of the shortest and the longest run of a class. The first is -1 if there is none."""
    shortest, taken, counted = (
        select(least, -1, position),
        0,
        select(most == UNBOUNDED, least, most),
    )
    while taken < counted and position < stop and table[data[position]]:
        position, taken = position + 1, taken + 1
        while position < stop and continues(data[position]):
            position += 1
        shortest = select(taken == least, position, shortest)
    if most == UNBOUNDED and shortest >= 0:
        position = _pass_class(table, data, position, stop)
    return shortest, position


@kernel
def _pass_class(table: Array, data: Array, position: int, stop: int) -> int:
    """The first position whose byte is not in a class, or `stop`."""
    while position + _LANES <= len(data):
        lanes, inside, k = load_vector(data, position, _LANES), u64(0), 257
        while k < 257 + 2 * i64(table[256]):
            inside, k = inside | bitmask(lanes - table[k] <= table[k + 1]), k + 2
        passed = trailing_zeros(~inside)
        position += passed
        if (passed < _LANES) | (position >= stop):
            return min(position, stop)
    while position < stop and table[data[position]]:
        position += 1
    return position
