"""The tape as a tree of Python objects: the values and the statistics of each JSON path."""

from __future__ import annotations

from typing import cast

import numpy as np

from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.text.parsing import json_tokens as lexer
from tabular_io.json.convert import value_kernels
from tabular_io.json.inference.path_profile import PathProfile
from tabular_io.json.scanner import path_tree, tape_index
from tabular_io.json.scanner.tape_parser import ENTRY, START


class Found(PathProfile):
    """A profile with its values. `cells` last only as long as the workspace's scope."""

    __slots__ = ("cells", "keys", "size")

    def __init__(self, own: Array, size: int = 0, *seen: int) -> None:
        super().__init__(len(own) // ENTRY, *seen)
        self.cells = own
        #: The bytes that the values take in the file.
        self.size = size
        #: The keys of a map, whose values are `item`.
        self.keys: Found | None = None

    @property
    def members(self) -> dict[str, Found]:
        return cast(dict[str, Found], self.fields)

    @property
    def items(self) -> Found:
        return cast(Found, self.item or NOTHING)


NOTHING = Found(np.zeros(0, np.uint32))


def column_name(position: int) -> str:
    """The name of the column that a position, from 0, in arrays gives."""
    return f"column_{position + 1}"


class FoundTree:
    """`rows` has the values of the rows' node, and all below it.

    `repeated` is a key that an object had twice, and where. `ignored` are the keys of rows that
    were not wanted; of very many, only some.
    """

    def __init__(
        self, data: Array, paths: path_tree.PathTree, tape: Array, rows: int, workspace: Workspace
    ) -> None:
        self.repeated: tuple[str, int] | None = None
        self.ignored: list[str] = []
        self._data = data
        self._cells = workspace.working(len(tape), np.uint32)
        tape_index.sort_cells(data, paths.nodes[: paths.used[0]], tape, rows, self._cells)
        self._names = paths.names[: paths.used[1]].tobytes()
        self.rows = self._gather(paths.rows().tolist(), rows // path_tree.WIDTH)

    def _gather(self, nodes: list[list[int]], rows: int) -> Found:
        found = {rows: self._found(nodes[rows])}
        self._note_repeat(nodes[rows], by_position=False)
        # By first value rather than by node, for some nodes were planted before the walk.
        members: list[tuple[int, str, Found, Found]] = []
        for number in range(rows + 1, len(nodes)):
            node = nodes[number]
            above = node[path_tree.PARENT] // path_tree.WIDTH
            if above not in found:
                continue
            by_position = bool(nodes[above][path_tree.RULE] & path_tree.POSITIONS)
            if not node[path_tree.COUNT]:
                if above == rows and node[path_tree.RULE] == path_tree.IGNORE:
                    self.ignored.append(self._name(node, by_position))
                continue
            child = found[number] = self._found(node)
            if node[path_tree.NAME_SIZE] != path_tree.UNNAMED:
                name = self._name(node, by_position)
                members.append((child.cells.item(START), name, found[above], child))
                self._note_repeat(node, by_position)
            elif nodes[above][path_tree.MAP_KEY] == number * path_tree.WIDTH:
                found[above].keys = child
            else:
                found[above].item = child
        for _, name, parent, child in sorted(members):
            parent.fields[name] = child
        return found[rows]

    def _note_repeat(self, node: list[int], by_position: bool) -> None:
        if node[path_tree.REPEATED] and not self.repeated:
            self.repeated = self._name(node, by_position), node[path_tree.REPEATED]

    def _name(self, node: list[int], by_position: bool) -> str:
        name = self._names[node[path_tree.NAME] : node[path_tree.NAME] + node[path_tree.NAME_SIZE]]
        return column_name(int.from_bytes(name, "little")) if by_position else name.decode()

    def _found(self, node: list[int]) -> Found:
        end, tags, size, whole_digits, places = node[
            tape_index.CELLS_END : tape_index.MOST_PLACES + 1
        ]
        own = self._cells[end - ENTRY * node[path_tree.COUNT] : end]
        if tags & lexer.INTEGER and whole_digits > value_kernels.DIGITS_IN_A_FLOAT:
            tags |= value_kernels.inspect_integers(self._data, own)
        if tags & lexer.EXTREME:
            tags |= self._inspect_floats(own)
        if tags & lexer.STRING and not tags & tape_index.PROSE:
            tags |= value_kernels.read_moments(
                self._data, own, 0, 0, *self._scratch(own, np.int64)
            )[1]
        return Found(own, size, tags, whole_digits, places)

    def _inspect_floats(self, own: Array) -> int:
        floats, valid = self._scratch(own, np.float64)
        count = value_kernels.read_floats(self._data, own, floats, valid)
        numbers = value_kernels.mark_kind(own, lexer.NUMBER, valid)
        return value_kernels.PAST_FLOAT_RANGE if count < numbers else 0

    def _scratch(self, own: Array, dtype: type) -> tuple[Array, Array]:
        count = len(own) // ENTRY
        return np.empty(count, dtype), np.empty(count, np.bool_)
