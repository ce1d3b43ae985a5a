import numpy as np
import pytest

import tabular as tb
from tabular.column import Batch, FixedColumn
from tabular.formats.protocol import run_morsel
from tabular.memory.accounting import counting_allocations
from tabular.memory.planner import Buffer, MemoryPlan, Use
from tabular.memory.workspace import Workspace


def test_batches_after_the_first_allocate_only_their_results():
    workspace = Workspace()

    def batch(rows):
        with counting_allocations() as made, workspace.scope():
            arrays = workspace.input(rows), workspace.working(rows, int), workspace.working(9, int)
            assert not np.shares_memory(*arrays[1:])
            workspace.result(rows, int)
        return [each.role for each in made]

    assert batch(1000) == ["input", "working", "working", "result"]
    assert batch(1020) == batch(5) == ["result"]
    workspace.trim(0)
    assert len(batch(5)) == 4


def test_a_buffer_needs_a_scope_and_refuses_writes_after_it():
    workspace = Workspace()
    with pytest.raises(tb.ComputeError, match="outside a workspace scope"):
        workspace.working(4, int)
    with workspace.scope():
        lent = workspace.working(4, int)
    with pytest.raises(ValueError, match="read-only"):
        lent[0] = 1


def test_a_working_buffer_that_escapes_as_a_result_cannot_be_read():
    def morsel(workspace):
        arrays = {"kept": workspace.result(4, int), "escaped": workspace.working(8, int)[2:6]}
        for array in arrays.values():
            array[:] = 1
        batch = Batch({name: FixedColumn(tb.int64, array) for name, array in arrays.items()})
        assert batch["escaped"].values.tolist() == [1] * 4
        return batch

    batch = run_morsel(morsel, Workspace())
    assert batch["kept"].values.tolist() == [1] * 4
    with pytest.raises(tb.ComputeError, match="used after its scope"):
        batch["escaped"].values.numpy()


def test_the_planner_shares_a_slot_only_after_the_last_reader():
    a, b, c, d = (Buffer(80, "working") for _ in range(4))
    result = Buffer(8, "result")
    steps = [
        Use([], [a]),
        Use([a], [b], [a]),
        Use([a, b], [c], [b]),
        Use([c], [d]),
        Use([d], [result]),
    ]
    plan = MemoryPlan(steps)
    assert plan.slot_of[a] is plan.slot_of[d] is not plan.slot_of[b] is plan.slot_of[c]
    assert (plan.lifetimes[a], plan.peak_bytes) == ((0, 2), 168)
