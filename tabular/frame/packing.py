"""Sequence packing: lists of tokens joined end to end, and cut into lists of one length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabular.column import Batch, Column, ListColumn, Schema, types
from tabular.column.concat import concat
from tabular.column.layouts import nulls
from tabular.column.take import take
from tabular.errors import SchemaError
from tabular.frame.padding import make_pad_item
from tabular.plan import nodes
from tabular.plan.expr.base import whole_number


@dataclass(frozen=True, eq=False)
class Packer:
    name: str
    kind: types.List
    length: int
    separator: Column | None
    drop_remainder: bool

    def pack_stream(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        waiting, count = [nulls(self.kind.item, 0)], 0
        for batch in batches:
            waiting.append(self._items(batch[self.name]))
            if (count := count + len(waiting[-1])) >= self.length:
                items, whole = concat(waiting), count - count % self.length
                waiting, count = [items.slice(whole, count)], count - whole
                yield self._rows(items.slice(0, whole), self.length)
        if count and not self.drop_remainder:
            yield self._rows(concat(waiting), count)

    def __call__(self, batch: Batch) -> Batch:
        return Batch.concat([Batch({self.name: nulls(self.kind, 0)}), *self.pack_stream([batch])])

    def _rows(self, items: Column, length: int) -> Batch:
        offsets = np.arange(0, len(items) + 1, length, dtype=np.int64)
        return Batch({self.name: ListColumn(self.kind, offsets, items)})

    def _items(self, lists: Column) -> Column:
        if lists.valid is not None:
            lists = take(lists, np.flatnonzero(lists.valid))
        assert isinstance(lists, ListColumn)
        start, stop = lists.span
        items = lists.items.slice(start, stop)
        if self.separator is None:
            return items
        places = np.insert(np.arange(len(items)), lists.offsets.numpy()[1:] - start, len(items))
        return take(concat([items, self.separator]), places)


def pack_sequences(
    plan: nodes.Plan, name: str, length: int, separator: Any, drop_remainder: bool
) -> nodes.Plan:
    kind = plan.schema.type_of(name)
    if not isinstance(kind, types.List):
        raise SchemaError(f"pack_sequences needs a column of lists, but {name!r} is {kind}")
    try:
        item = None if separator is None else make_pad_item(separator, kind.item)
    except SchemaError:
        raise SchemaError(
            f"a list of {kind.item} cannot hold the separator {separator!r}"
        ) from None
    packer = Packer(name, kind, whole_number("length", length, 1), item, drop_remainder)
    lists, schema = nodes.Project(plan, plan.refs([name])), Schema({name: kind}, plan.schema.attrs)
    return nodes.MapBatches(lists, packer, schema, False, in_order=packer.pack_stream)
