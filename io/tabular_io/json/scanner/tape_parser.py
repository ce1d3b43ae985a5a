"""The one kernel that reads JSON: it checks the syntax, and notes each wanted value on a tape.

A walk goes from record to record, a record being a value of the `record` node. All records have
the same containers around them, so a walk can start at any one, and pause before any other.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tabular.jit import Array, i64, kernel, u32, u64
from tabular.jit.language import bitmask, likely, load_vector, select, store, unlikely
from tabular.text.parsing.json_tokens import (
    ARRAY,
    KINDS,
    LANES,
    NULL,
    OBJECT,
    PADDING,
    QUOTE,
    Fault,
    scan_scalar,
    scan_string,
    skip_space,
    unescape,
)
from tabular_io.json.scanner.path_tree import (
    COUNT,
    ENTRIES,
    FIRST,
    IGNORE,
    ITEM,
    ITEMS,
    KEYS,
    LAST,
    MAP_KEY,
    NEXT,
    POSITIONS,
    RECORD,
    REPEATED,
    RULE,
    STRICT,
    UNNAMED,
    UNWANTED,
    PathTree,
    add_node,
    child_rule,
    find_or_add,
)

#: An entry of the tape is four uint32. Entry 0 is never used.
NODE, TAG, START, END = range(4)
ENTRY = 4
#: A level of the stack is an open container: its node, its closing bracket, its place on the
#: tape, and how many positions of it have been numbered. Level 0 is outside every container.
_OWNER, _CLOSER, _OPENED, _POSITION = range(4)
LEVEL = 4

END_OF_OBJECT, END_OF_ARRAY = b"}]"


class Stop(IntEnum):
    """Why a walk ended, if not for a `Fault`."""

    PAUSED = 0
    FINISHED = 1
    TAPE_FULL = 2
    TREE_FULL = 3
    TOO_DEEP = 4


class WalkRoute(NamedTuple):
    """The nodes of the top-level values and of the records."""

    root: int
    record: int


@kernel
def walk(
    data: Array,
    start: int,
    stop: int,
    route: WalkRoute,
    tree: PathTree,
    stack: Array,
    level: int,
    tape: Array,
    used: int,
) -> tuple[int, int, int, int, int, int]:
    """Walk from `start`, inside the containers up to `level`, to the first record from `stop` on.

    The result is a `Stop` or a `Fault`; the position, level and length of tape at that moment; and
    the position and length of tape at the start of the latest record, the position -1 if none.
    """
    nodes, size = tree.nodes, len(data) - PADDING
    position, record_start, record_used = start, -1, used
    closer, opened = stack[level + _CLOSER], stack[level + _OPENED]
    guess, is_first, status = FIRST, True, 0
    while True:
        # Find the next value and its node. Mostly the bytes up to it are the same as last time.
        node = nodes[guess]
        if likely(
            node != UNWANTED and _repeats(data, position, nodes[guess + 1], nodes[guess + 2])
        ):
            position += nodes[guess + 2]
        else:
            gap, position = position, skip_space(data, position)
            if level == 0:
                node = route.root
                if position >= size:
                    status = Stop.FINISHED
                    break
            elif data[position] == closer:
                position, node = position + 1, stack[level + _OWNER]
                if nodes[node + RULE] & RECORD:
                    tape[opened + END] = position
                level, guess, is_first = level - LEVEL, node + NEXT, False
                closer, opened = stack[level + _CLOSER], stack[level + _OPENED]
                continue
            else:
                if not is_first:
                    if unlikely(data[position] != ord(",")):
                        is_object = closer == END_OF_OBJECT
                        status = select(is_object, Fault.OBJECT_NOT_CLOSED, Fault.ARRAY_NOT_CLOSED)
                        break
                    position = skip_space(data, position + 1)
                node = nodes[stack[level + _OWNER] + ITEM]
                if closer == END_OF_OBJECT or node == UNWANTED:
                    status, node, position, used = _enter(
                        data, gap, position, guess, tree, stack, level, tape, used
                    )
                    if unlikely(status != 0):
                        break
        position = skip_space(data, position)
        byte = data[position]
        if node == route.record and byte != END_OF_ARRAY and position < size:
            record_start, record_used = position, used
            if position >= stop:
                status = Stop.PAUSED
                break
        if unlikely(used + 2 * ENTRY > len(tape)):
            status = Stop.TAPE_FULL
            break
        if unlikely(nodes[node + LAST] > opened) and closer == END_OF_OBJECT:
            _replace_value(nodes, node, tape, used, position)

        rule, is_first = nodes[node + RULE], False
        if byte == QUOTE:
            tag, end = scan_string(data, position)
        elif byte | 32 == ord("{"):
            tag, end, is_first = select(byte == ord("{"), OBJECT, ARRAY), position + 1, True
        else:
            tag, end = scan_scalar(data, position)
            # Or else `1true` would pass for two records.
            if unlikely(level == 0) and tag > 0 and data[end] > 32:
                tag, end = Fault.NO_VALUE, position
        if unlikely(tag < 0):
            status, position = tag, end
            break
        if unlikely(rule & STRICT) and tag & KINDS not in (NULL, OBJECT if rule & KEYS else ARRAY):
            status = select(rule & KEYS != 0, Fault.NOT_AN_OBJECT, Fault.NOT_AN_ARRAY)
            break
        if likely(rule & RECORD):
            nodes[node + LAST] = used
            used = _note(nodes, tape, used, node, tag, position, select(is_first, 0, end))
        guess = node + NEXT
        if is_first:
            level += LEVEL
            if unlikely(level == len(stack)):
                status = Stop.TOO_DEEP
                break
            closer, opened, guess = (
                i64(byte) + 2,
                used - ENTRY,
                select(tag == OBJECT, node + FIRST, FIRST),
            )
            stack[level + _OWNER], stack[level + _CLOSER] = node, closer
            stack[level + _OPENED], stack[level + _POSITION] = opened, 0
        position = end
    return status, position, level, used, record_start, record_used


@kernel
def _repeats(data: Array, position: int, earlier: int, size: int) -> bool:
    """Whether the bytes at a position are those at an earlier one."""
    while True:
        different = bitmask(load_vector(data, position, LANES) != load_vector(data, earlier, LANES))
        if likely(size <= LANES):
            return bool(u32(different << u64(LANES - size)) == 0)
        if different:
            return False
        position, earlier, size = position + LANES, earlier + LANES, size - LANES


@kernel
def _note(nodes: Array, tape: Array, used: int, node: int, tag: int, start: int, end: int) -> int:
    tape[used + NODE], tape[used + TAG], tape[used + START], tape[used + END] = (
        node,
        tag,
        start,
        end,
    )
    nodes[node + COUNT] += 1
    return used + ENTRY


@kernel
def _enter(
    data: Array,
    gap: int,
    start: int,
    guess: int,
    tree: PathTree,
    stack: Array,
    level: int,
    tape: Array,
    used: int,
) -> tuple[int, int, int, int]:
    """Pass any key at `start`: `(status, the value's node, its position, length of tape)`."""
    nodes, parent, name = tree.nodes, stack[level + _OWNER], tree.used[1]
    rule, position = nodes[parent + RULE], start
    is_object = stack[level + _CLOSER] == END_OF_OBJECT
    if is_object:
        if data[start] != QUOTE:
            return Fault.NO_KEY, 0, start, used
        tag, end = scan_string(data, start)
        if tag < 0:
            return tag, 0, end, used
        position = skip_space(data, end)
        if data[position] != ord(":"):
            return Fault.NO_COLON, 0, position, used
        position = skip_space(data, position + 1)
        if rule & ENTRIES:
            # A map's values have no key of their own to repeat.
            nodes[nodes[parent + ITEM] + LAST] = 0
            used = _note(nodes, tape, used, nodes[parent + MAP_KEY], tag, start, end)
            return 0, nodes[parent + ITEM], position, used
        if not rule & KEYS:
            return 0, UNWANTED, position, used
        if name + end - start + PADDING > len(tree.names):
            return Stop.TREE_FULL, 0, position, used
        name_size = unescape(data, start, end, tree.names, name) - name
    elif rule & POSITIONS:
        if name + PADDING > len(tree.names):
            return Stop.TREE_FULL, 0, position, used
        store(tree.names, name, u32(stack[level + _POSITION]))
        stack[level + _POSITION] += 1
        name_size = 4
    elif rule & ITEMS:
        node = add_node(tree, parent, UNNAMED)
        nodes[parent + ITEM] = max(node, 0)
        return select(node < 0, Stop.TREE_FULL, 0), node, position, used
    else:
        return 0, UNWANTED, position, used
    node = find_or_add(tree, parent, name_size)
    if node < 0:
        return (
            select(child_rule(tree, parent) == IGNORE, 0, Stop.TREE_FULL),
            UNWANTED,
            position,
            used,
        )
    if is_object and guess > NEXT:  # a guess of `UNWANTED` would be used in other objects too
        nodes[guess], nodes[guess + 1], nodes[guess + 2] = node, gap, position - gap
    return 0, node, position, used


@kernel
def _replace_value(nodes: Array, node: int, tape: Array, used: int, position: int) -> None:
    """Strike a repeated key's earlier value from the tape, with all that is inside it."""
    entry = nodes[node + LAST]
    end = tape[entry + END]
    while entry < used and tape[entry + START] < end:
        nodes[tape[entry + NODE] + COUNT] -= 1
        tape[entry + NODE] = UNWANTED
        entry += ENTRY
    if nodes[node + REPEATED] == 0:
        nodes[node + REPEATED] = position


@kernel
def rewind(nodes: Array, tape: Array, start: int, stop: int) -> None:
    """Forget the entries of an unfinished record."""
    for entry in range(start, stop, ENTRY):
        nodes[tape[entry + NODE] + COUNT] -= 1
        nodes[tape[entry + NODE] + LAST] = 0
