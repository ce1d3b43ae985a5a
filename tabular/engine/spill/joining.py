"""Joining on disk: both sides are divided by the hash of their keys, and joined part by part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

from tabular import dtypes
from tabular.column import Batch, Schema
from tabular.engine.executor import run_on
from tabular.engine.join.operator import Joiner, streams
from tabular.engine.pieces import changed, pieces_of
from tabular.engine.spill.budget import Share
from tabular.engine.spill.grouping import by_hash
from tabular.engine.spill.loads import weight
from tabular.engine.spill.parts import Part
from tabular.engine.spill.sorting import in_first_order, with_positions
from tabular.formats.protocol import Piece
from tabular.plan import nodes
from tabular.plan.building import unused_name

if TYPE_CHECKING:
    from tabular.engine.spill.executor import SpillingExecutor


def join(executor: SpillingExecutor, node: nodes.Binary, whole: bool) -> Batch | Iterator[Piece]:
    budget = executor.budget
    share, right = executor.gather(node.right)
    if not node.right_keys:
        right = budget.whole(right, "the right side of a join without keys")
    if isinstance(right, Batch) and isinstance(node, nodes.Join) and streams(node):
        with executor.timing(node):
            joiner = Joiner(node, right)
        with budget.lending(2 * weight(right)):
            left = executor.stream(node.left, whole)
        return budget.holding(2 * weight(right), changed(left, joiner))
    if not isinstance(right, Batch):
        rights = _divided(share, node, right, 0)
        share, left_rows = executor.gather(node.left)
    else:
        with budget.lending(weight(right)):
            share, left_rows = executor.gather(node.left)
        if isinstance(left_rows, Batch) or not node.left_keys:
            left_rows = budget.whole(left_rows, "the left side of a join without keys")
            return executor.run(node, left_rows, right)
        rights = _divided(share, node, iter([right]), 0)
    del right
    batches = iter([left_rows]) if isinstance(left_rows, Batch) else left_rows
    if node in executor.unordered or (isinstance(node, nodes.Join) and not node.keeps_order):
        return share.while_reading(_Joining(share, node).pieces(batches, rights, 0))
    position = unused_name("position", {*node.schema, *node.left.schema, *node.right.schema})
    joining = _Joining(share, _carrying(node, position))
    pieces = share.while_reading(joining.pieces(with_positions(batches, position), rights, 0))
    return in_first_order(budget, pieces, position)


def _carrying(node: nodes.Binary, position: str) -> nodes.Binary:
    """The same join, of left rows with a column of positions that it passes on."""
    schema = Schema({**node.left.schema, position: dtypes.int64})
    if isinstance(node, nodes.Join) and node.keep is not None:
        node = replace(node, keep=(*node.keep, position))
    return node.with_inputs(nodes.Source(Batch.empty(schema), schema), node.right)


def _divided(share: Share, node: nodes.Binary, right: Iterator[Batch], depth: int) -> list[Part]:
    return by_hash(share, right, node.right_keys, share.part_count, depth)


@dataclass
class _Joining:
    share: Share
    node: nodes.Binary

    def pieces(self, left: Iterator[Batch], rights: list[Part], depth: int) -> Iterator[Piece]:
        """The joined rows, in no particular order."""
        lefts = by_hash(self.share, left, self.node.left_keys, len(rights), depth)
        pairs = list(zip(lefts, rights, strict=True))
        total = sum(self._held(*pair) for pair in pairs)
        return chain.from_iterable(self._of(*x, depth, self._held(*x) < total) for x in pairs)

    def _held(self, left: Part, right: Part) -> int:
        """The weight of what must be in memory together."""
        return right.weight + (0 if self._streams else left.weight)

    @property
    def _streams(self) -> bool:
        return isinstance(self.node, nodes.Join) and streams(self.node)

    def _of(self, left: Part, right: Part, depth: int, can_divide: bool) -> Iterator[Piece]:
        share, node = self.share, self.node
        if not left.rows and not (isinstance(node, nodes.Join) and node.kind == "full"):
            return iter(())
        if left.weight + right.weight <= share.piece:
            return iter([lambda _: run_on(node, *map(self._whole, (left, right), node.inputs))])
        if self._held(left, right) > share.load and can_divide:
            return self.pieces(
                left.batches(), _divided(share, node, right.batches(), depth + 1), depth + 1
            )
        if isinstance(node, nodes.Join) and self._streams:
            return left.pieces(share.piece, Joiner(node, self._whole(right, node.right)))
        return pieces_of(run_on(node, *map(self._whole, (left, right), node.inputs)))

    def _whole(self, part: Part, side: nodes.Plan) -> Batch:
        if part.weight > self.share.load:
            return self.share.budget.whole(part.batches(), "a join with many rows of one key")
        return part.read() if part.rows else Batch.empty(side.schema)
