"""Sorts a tape by node, so that a column is built by one tight loop over its cells.

A cell is a tape entry whose first word is now its `OWNER`: the row, in its parent's column, of the
container that holds it.
"""

from __future__ import annotations

from tabular.jit import Array, i64, kernel, u8, u32
from tabular.jit.language import load_vector, local_array, select, splat, store, view
from tabular.text.parsing.json_tokens import PLACES, STRING, WHOLE_DIGITS
from tabular_io.json.scanner.path_tree import (
    COUNT,
    FIRST,
    NAME_SIZE,
    PARENT,
    UNNAMED,
    UNWANTED,
    WIDTH,
)
from tabular_io.json.scanner.tape_parser import END, ENTRY, NODE, START, TAG

OWNER = NODE

# The walk is over, so a node's summary can take the place of its guesses.
CELLS_END, TAGS, BYTES, MOST_WHOLE_DIGITS, MOST_PLACES, _ROW = range(FIRST, WIDTH)
#: In `TAGS`: some string is plainly no date.
PROSE = 1 << 11


@kernel
def sort_cells(data: Array, nodes: Array, tape: Array, rows: int, cells: Array) -> None:
    """Fill `cells`, as long as the tape, and sum up each node. `rows` is the rows' node."""
    total = 0
    for node in range(WIDTH, len(nodes), WIDTH):
        nodes[node + CELLS_END], nodes[node + _ROW] = total, -1
        total += ENTRY * nodes[node + COUNT]
    for entry in range(ENTRY, len(tape), ENTRY):
        node = i64(tape[entry + NODE])
        if node != UNWANTED:
            owner, cell = nodes[nodes[node + PARENT] + _ROW], nodes[node + CELLS_END]
            store(cells, cell, load_vector(tape, entry, ENTRY))
            cells[cell + OWNER] = owner
            nodes[node + CELLS_END] = cell + ENTRY
            counts_rows = (nodes[node + NAME_SIZE] == UNNAMED) | (node == rows)
            nodes[node + _ROW] = select(counts_rows, nodes[node + _ROW] + 1, owner)
    for node in range(WIDTH, len(nodes), WIDTH):
        end = nodes[node + CELLS_END]
        _sum_up(data, cells[end - ENTRY * nodes[node + COUNT] : end], nodes[node : node + WIDTH])


@kernel
def _sum_up(data: Array, cells: Array, node: Array) -> None:
    # A whole cell at a time; each total is then of use in only some of its lanes.
    any_bits = total = splat(u32(0), ENTRY)
    highest = splat(u8(0), 4 * ENTRY)
    for cell in range(0, len(cells), ENTRY):
        words = load_vector(cells, cell, ENTRY)
        any_bits, total = any_bits | words, total + words
        highest = max(highest, load_vector(view(cells, u8), 4 * cell, 4 * ENTRY))
    lanes = local_array(3 * ENTRY, u32)
    for k, vector in enumerate((any_bits, total, highest)):
        store(lanes, k * ENTRY, vector)
    tags, size = i64(lanes[TAG]), lanes[ENTRY + END] - lanes[ENTRY + START]
    whole, places = lanes[2 * ENTRY + TAG] >> WHOLE_DIGITS & 0xFF, lanes[2 * ENTRY + TAG] >> PLACES
    if tags & STRING:
        for cell in range(0, len(cells), ENTRY):
            if cells[cell + TAG] & STRING and data[cells[cell + START] + 5] != ord("-"):
                tags |= PROSE
                break
    node[TAGS], node[BYTES] = tags & 0xFFFF, size
    node[MOST_WHOLE_DIGITS], node[MOST_PLACES] = whole, places


@kernel
def row_of(cells: Array, cell: int, rows: int) -> int:
    """A cell's row in a column of so many. Only a key that some objects lack has fewer cells."""
    return cell // ENTRY if len(cells) == ENTRY * rows else i64(cells[cell + OWNER])
