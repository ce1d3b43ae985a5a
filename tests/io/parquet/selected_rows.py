"""Reading random rows of a `BlockSource`, as a pipeline with a filter would."""

import numpy as np

from tabular.column import types
from tabular.column.layouts import FixedColumn
from tabular.column.to_python import to_python
from tabular.column.vectors import TextVector
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.formats.scan.block_source import MorselQueue, Position


def values_of(state, vector, kind, count):
    valid = [True] * count if vector.valid is None else state[vector.valid][:count].tolist()
    if isinstance(vector, TextVector):
        data, starts, stops, _ = map(state.__getitem__, vector.entries)
        codes = state[vector.codes][:count]
        assert 0 <= codes.min() <= codes.max() < len(stops)
        cells = [data[starts[code] : stops[code]].tobytes() for code in codes]
        cells = [cell.decode() for cell in cells] if kind is types.string else cells
        return [cell if is_valid else None for cell, is_valid in zip(cells, valid, strict=True)]
    dtype, shape = types.fixed_layout(kind)
    values = state[vector.values]
    if shape and values.dtype == np.int64:
        values = np.stack([values[:count], values[:count] >> 63], 1).reshape(-1)
    values = values[: count * (shape or [1])[0]].view(dtype.numpy).reshape(count, *shape)
    return to_python(FixedColumn(kind, values.copy(), np.array(valid)))


def read_selected(source, schema, share, seed=0):
    """Each column's values, and their rows. With a `share`, morsels come in any order."""
    random, program = np.random.default_rng(seed), StepProgram(0)
    count, block_rows = len(source.morsel_rows), program.block_rows
    order = np.arange(count) if share is None else random.permutation(count)
    queue = MorselQueue(program, source.morsel_rows, order)
    firsts = np.cumsum(source.morsel_rows) - source.morsel_rows
    rows, taken, found = queue.rows, [], {name: [] for name in schema}
    if share is not None:
        rows = rows._replace(selection=program.vector(np.int32), count=program.record(0))

    def choose(state):
        position = state[rows.position]
        places = np.arange(position[Position.SIZE])
        if share is not None:
            if not len(places := places[random.random(len(places)) < share]):
                return Flow.BACK
            state[rows.selection][: len(places)], state[rows.count][0] = places, len(places)
        taken.extend(firsts[position[Position.MORSEL]] + position[Position.START] + places)
        return Flow.NEXT

    def collect(state):
        for name, vector in vectors.items():
            found[name] += values_of(state, vector, schema[name], state[rows.count][0])
        return Flow.NEXT

    program.add_python(choose)
    vectors = {name: source.load(program, name, rows) for name in schema}
    program.add_python(collect)
    program.block_rows = block_rows
    queue.share(state := ThreadState(program))
    state.run()
    return found, np.array(taken, np.int64)
