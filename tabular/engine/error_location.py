"""Error locations: the file and the row of a value that a function has blamed.

Rows carry no provenance through a plan, so once it has failed its inputs are searched.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tabular.column import (
    Batch,
    BytesColumn,
    Column,
    DictionaryColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.to_python import to_python
from tabular.errors import TabularError
from tabular.formats.protocol import Request, run_morsel
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import lists_files
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.plan import nodes

_MOST_SECONDS = 5


def add_location(error: TabularError, plan: nodes.Plan) -> None:
    """Put the place in front of the message, and keep it as `path` and `row`."""
    facts = vars(error)
    if (value := facts.pop("culprit", None)) is None:
        return
    facts.update(path=None, row=None)
    inputs = [x for x in nodes.walk_plan(plan) if isinstance(x, nodes.Source | nodes.Scan)]
    names = [name for node in inputs for name in node.schema]
    # Another column may have the same bytes, above all if there are none.
    names = [name for name in facts.pop("columns", ()) if name in names] or names
    batches = (x for node in inputs if any(n in node.schema for n in names) for x in _read(node))
    deadline = time.monotonic() + _MOST_SECONDS
    with suppress(TabularError):  # the first error is the one to report
        for path, before, batch, is_file in batches:
            found = (_holds(x, value) for name, x in batch.columns.items() if name in names)
            if rows := [int(flags.argmax()) for flags in found if flags.any()]:
                record, row = batch.slice(rows[0], rows[0] + 1), before + rows[0]
                if is_file:
                    place = facts["path"] = to_python(next(iter(record.columns.values())))[0]
                else:
                    place = (f"{path}, " if path else "") + f"row {row}{_label(record)}"
                    facts.update(path=path, row=row)
                error.args = (f"{place}: {error}",)
                return
            if time.monotonic() > deadline:
                return


def _read(node: nodes.Source | nodes.Scan) -> Iterator[tuple[str | None, int, Batch, bool]]:
    """Each batch with its file, the rows before it there, and whether its rows are files.

    The files that were read last come first.
    """
    if isinstance(node, nodes.Source):
        yield None, 0, node.batch, False
    elif isinstance(dataset := node.table, Dataset):
        latest = {name: k for k, name in enumerate(tuple(dataset.conformer.recent_files), 1)}
        is_file = lists_files(dataset.opened[0].format)
        for shard in sorted(dataset.shards, key=lambda x: -latest.get(x.file.name, 0)):
            before = 0
            for morsel in dataset.conformer.morsels(shard, Request()):
                batch = run_morsel(morsel, Workspace())
                yield shard.file.name, before, batch, is_file
                before += len(batch)


def _holds(column: Column, value: bytes) -> Array:
    """Which rows are this value, or have it inside."""
    found = np.zeros(len(column), np.bool_)
    if isinstance(column, DictionaryColumn):
        found = _holds(column.dictionary, value)[column.codes.numpy()]
    elif isinstance(column, BytesColumn):
        offsets, data = column.offsets.numpy(), column.data.numpy()
        for row in np.flatnonzero(np.diff(offsets) == len(value)).tolist():
            found[row] = data[offsets[row] : offsets[row + 1]].tobytes() == value
    elif isinstance(column, StructColumn):
        for field in column.fields.values():
            found |= _holds(field, value)
    elif isinstance(column, ListColumn):
        items = column.span[0] + np.flatnonzero(_holds(column.items.slice(*column.span), value))
        found[np.searchsorted(column.offsets.numpy(), items, "right") - 1] = True
    return found if column.valid is None else found & column.valid


def _label(row: Batch) -> str:
    """The row's first text, which is often its key or the name of its picture."""
    texts = ((name, x) for name, x in row.columns.items() if x.type is types.string)
    return next((f" ({name!s:.40} {to_python(x)[0]!r:.200})" for name, x in texts), "")
