"""A fingerprint of a query and its data, by which a saved position knows that they are the same.

It holds no path or time of a local file, so a copy of a dataset passes for the original.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from hashlib import sha256

import numpy as np

from tabular.column import Column
from tabular.column.to_python import to_python
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import lists_files
from tabular.frame.loader.stages import row_bytes
from tabular.frame.packing import Packer
from tabular.plan import nodes
from tabular.plan.explain import explain
from tabular.plan.optimiser.rewrite import terms_of
from tabular.plan.terms import Call, Const, walk

_SAMPLE_ROWS, _SAMPLE_BYTES = 1024, 1 << 16


def fingerprint(plan: nodes.Plan) -> str:
    digest, text = sha256(), explain(plan)
    for node in nodes.walk_plan(plan):
        if isinstance(node, nodes.Scan):
            text = text.replace(repr(getattr(node.table, "name", "")), "")
        for fact in _facts(node):
            digest.update(fact if isinstance(fact, bytes) else ascii(fact).encode())
    digest.update(ascii((text, dict(plan.schema))).encode())
    return digest.hexdigest()[:32]


def _facts(node: nodes.Plan) -> Iterator[object]:
    """What `explain` leaves out: long constants, the settings of packing, and the data."""
    for term in walk(*terms_of(node)):
        if isinstance(term, Const):
            yield term.value
        elif isinstance(term, Call):
            yield from (to_python(x) for _, x in term.options if isinstance(x, Column))
    if isinstance(node, nodes.MapBatches) and isinstance(packer := node.function, Packer):
        yield packer.length, packer.separator and to_python(packer.separator)
    elif isinstance(node, nodes.Source) and (length := len(node.batch)):
        count = min(max(_SAMPLE_BYTES // row_bytes(node.schema), 1), _SAMPLE_ROWS, length)
        sample = node.batch.take(np.linspace(0, length - 1, count).astype(np.int64))
        yield from map(to_python, sample.columns.values())
    elif isinstance(node, nodes.Scan) and isinstance(node.table, Dataset):
        for found, opened, format in node.table.opened:
            yield [name for name in found.folders if "=" in name]
            for file in (found.stored or opened).members:
                yield file.size
                if lists_files(format):  # there may be millions
                    yield os.path.basename(file.name)
                else:
                    yield (
                        file.read_head() + file.read_tail() if file.is_on_disk else file.identity[2]
                    )
