import numpy as np
import pytest

from tabular.devices.pool import parallel_map
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.formats.scan.block_source import MorselQueue, Position
from tabular.jit import KernelFault, kernel
from tabular.jit.language import point
from tests.thresholds import set_thresholds


@kernel
def look_at(values, position, out):
    start = 100 * position[Position.MORSEL] + position[Position.START]
    point(out, values[start : start + position[Position.SIZE]])


@kernel
def append(block, used, room):
    if used[0] + len(block) > len(room):
        return Flow.SERVICE
    for k in range(len(block)):
        assert block[k] >= 0, "a value is negative"
        room[used[0] + k] = block[k]
    used[0] += len(block)
    return Flow.NEXT


def copying(values, **options):
    set_thresholds(block_rows=30)
    program = StepProgram(len(values))
    sizes = np.full(len(values) // 100, 100)
    queue = MorselQueue(program, sizes, np.arange(len(sizes)))
    block, room, used = program.register(np.int64), program.register(np.int64), program.record(0)

    def grow(state):
        state[room] = np.concatenate([state[room], np.zeros(40, np.int64)])

    program.add(look_at, values, queue.rows.position, block)
    program.add(append, block, used, room, service=grow, **options)
    return program, queue, lambda state: state[room][: state[used][0]].tolist()


@pytest.mark.parametrize("measures", [False, True])
def test_threads_share_the_morsels_and_keep_their_own_registers(measures):
    program, queue, copied = copying(np.arange(5000))
    states = [ThreadState(program, measures) for _ in range(3)]
    for state in states:
        queue.share(state)
    assert all(parallel_map(ThreadState.run, states))
    assert sorted(x for state in states for x in copied(state)) == list(range(5000))


def test_a_program_that_has_ended_runs_again_on_other_morsels():
    program, queue, copied = copying(np.arange(500))
    state = ThreadState(program)
    for morsel in (3, 1):
        queue.assign(state, morsel, morsel + 1)
        assert state.run()
    assert copied(state) == [*range(300, 400), *range(100, 200)]


def test_a_python_step_can_pause_and_is_called_again():
    program, queue, copied = copying(np.arange(200))
    flows = iter([Flow.PAUSE, Flow.NEXT, Flow.BACK])
    program.add_python(lambda _: next(flows))
    queue.share(state := ThreadState(program))
    assert not state.run() and copied(state) == list(range(100))
    assert state.run() and copied(state) == list(range(200))


def test_a_fault_is_explained_by_its_own_step():
    def explain(fault: KernelFault):
        return ValueError(fault.reason)

    program, queue, _ = copying(np.arange(200) - 1, explain_fault=explain)
    queue.share(state := ThreadState(program))
    with pytest.raises(ValueError, match="a value is negative"):
        state.run()
