"""A trie of the JSON paths met in a block, laid out for kernels.

A node stands for every value at one path, such as `items[].price`. It is a run of `WIDTH` words
in `nodes`, and is known by where that run starts. Node 0 takes the values that nobody wants.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column.hashing import hash_bytes, same_bytes
from tabular.jit import Array, i64, kernel
from tabular.text.parsing.json_tokens import PADDING

(
    RULE,
    PARENT,
    NAME,  # where its key is in `names`
    NAME_SIZE,  # or UNNAMED
    CHAIN,  # the next node in its hash bucket
    ITEM,  # the node of its arrays' items, or of a map's values
    MAP_KEY,
    COUNT,  # how many values it has on the tape
    LAST,  # where the latest of them is
    REPEATED,  # where in the data an object had its key twice, or 0
) = range(10)
#: Each starts a guess, of three words, at what follows the node's `{` and what follows its value:
#: the next node, and the place and size of the bytes that led to that node last time.
FIRST, NEXT = 10, 13
WIDTH = 16

UNWANTED = 0
UNNAMED = -1

# A rule says what to do with a node's values. Its higher bytes, if any, are its children's rule.
RECORD = 1  # put them on the tape
KEYS = 2  # give each key of an object a node
ITEMS = 4  # give the items of an array a node
ENTRIES = 8  # give the keys of an object one node, and its values another
POSITIONS = 16  # give each position in an array a node
STRICT = 32  # accept only null and what the rule looks into
IGNORE = 64
EXPLORE = RECORD | KEYS | ITEMS

_BUCKETS = 1 << 14
_SPARE_NODES = 128


def with_children(rule: int, children: int) -> int:
    """A rule whose new children get another."""
    return rule | children << 8


class PathTree(NamedTuple):
    nodes: Array
    names: Array
    buckets: Array
    used: Array  # of `nodes` and of `names`

    def copy(self) -> PathTree:
        return PathTree(*(array.copy() for array in self))

    def grown(self, name_size: int = 0) -> PathTree:
        """The same tree with room for more nodes, and for a key of this size."""
        nodes = np.zeros(4 * int(self.used[0]) + _SPARE_NODES * WIDTH, np.int64)
        names = np.zeros(4 * int(self.used[1]) + name_size + 32 * _SPARE_NODES, np.uint8)
        nodes[: self.used[0]] = self.nodes[: self.used[0]]
        names[: self.used[1]] = self.names[: self.used[1]]
        return PathTree(nodes, names, self.buckets, self.used)

    def rows(self) -> Array:
        """The nodes in use, one to a row."""
        return self.nodes[: self.used[0]].reshape(-1, WIDTH)


class Planter:
    """Builds the tree that a walk starts from."""

    def __init__(self) -> None:
        nothing = np.zeros(WIDTH, np.int64), np.zeros(0, np.uint8)
        self._tree = PathTree(*nothing, np.zeros(_BUCKETS, np.int32), np.array([WIDTH, 0])).grown()

    def member(self, parent: int, name: bytes, rule: int) -> int:
        """A new node for a key, or a position, of `parent`."""
        tree = self._with_room(len(name))
        tree.names[tree.used[1] :][: len(name)] = np.frombuffer(name, np.uint8)
        node = find_or_add(tree, parent, len(name))
        tree.nodes[node + RULE] = rule
        return node

    def unnamed(self, parent: int, link: int, rule: int) -> int:
        """A new node to be the `ITEM` or the `MAP_KEY` of `parent`; under `UNWANTED`, a root."""
        tree = self._with_room(0)
        node = int(tree.used[0])
        tree.used[0] += WIDTH
        tree.nodes[[node + RULE, node + PARENT, node + NAME_SIZE]] = rule, parent, UNNAMED
        if parent != UNWANTED:
            tree.nodes[parent + link] = node
        return node

    def finish(self) -> PathTree:
        return self._tree.grown()

    def _with_room(self, name_size: int) -> PathTree:
        nodes, names, _, used = self._tree
        if used[0] == len(nodes) or used[1] + name_size + PADDING > len(names):
            self._tree = self._tree.grown(name_size)
        return self._tree


@kernel
def child_rule(tree: PathTree, parent: int) -> int:
    rule = tree.nodes[parent + RULE]
    return int(rule >> 8 if rule >> 8 else rule)


@kernel
def add_node(tree: PathTree, parent: int, name_size: int) -> int:
    """A new child, named by the bytes just past those in use; -1 if there is no room."""
    node = tree.used[0]
    if node == len(tree.nodes):
        return -1
    tree.nodes[node + RULE] = child_rule(tree, parent)
    tree.nodes[node + PARENT] = parent
    tree.nodes[node + NAME] = tree.used[1]
    tree.nodes[node + NAME_SIZE] = name_size
    tree.used[0] += WIDTH
    tree.used[1] += max(name_size, 0)
    return int(node)


@kernel
def find_or_add(tree: PathTree, parent: int, name_size: int) -> int:
    """As `add_node`, unless the parent has a child of that name."""
    nodes, names, name = tree.nodes, tree.names, tree.used[1]
    bucket = (i64(hash_bytes(names, name, name_size)) + parent // WIDTH) & (_BUCKETS - 1)
    node = i64(tree.buckets[bucket])
    while node:
        alike = nodes[node + PARENT] == parent and nodes[node + NAME_SIZE] == name_size
        if alike and same_bytes(names, nodes[node + NAME], names, name, name_size):
            return int(node)
        node = nodes[node + CHAIN]
    node = add_node(tree, parent, name_size)
    if node > 0:
        nodes[node + CHAIN] = tree.buckets[bucket]
        tree.buckets[bucket] = node
    return int(node)
