import multiprocessing
import threading

import numpy as np
import pytest

import tabular as tb
from tabular.devices import host_memory
from tabular.devices.pool import (
    parallel_fold,
    parallel_map,
    parallel_ranges,
    parallel_stream,
    using_threads,
)


@pytest.fixture(autouse=True, params=[1, 4])
def threads(request):
    with using_threads(request.param):
        yield request.param


def test_results_come_in_order():
    assert parallel_map(lambda x: x * x, range(200)) == [x * x for x in range(200)]
    shares = parallel_ranges(lambda start, stop: (start, stop), 5_000_001)
    assert [start for start, _ in shares] == [0, *(stop for _, stop in shares[:-1])]
    assert shares[-1][1] == 5_000_001


def test_all_threads_work_at_once(threads):
    barrier = threading.Barrier(threads, timeout=60)
    assert sorted(parallel_map(lambda _: barrier.wait(), range(threads))) == list(range(threads))


def test_nested_work_neither_deadlocks_nor_starts_threads(threads):
    def inner(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(20)))

    assert len(set().union(*parallel_map(inner, range(20)))) <= threads


def fail_from_seven(x):
    if x >= 7:
        raise ValueError(x)


def test_the_earliest_error_is_raised():
    with pytest.raises(ValueError, match=r"^7$"):
        parallel_map(fail_from_seven, range(100))
    with pytest.raises(ValueError, match=r"^7$"):
        parallel_fold(list, lambda _, x: fail_from_seven(x), range(100))


def test_a_stream_runs_only_a_little_ahead():
    started = []
    stream = parallel_stream(started.append, range(1000), ahead=3)
    next(stream)
    stream.close()
    assert len(started) <= 3


def test_a_fold_sees_every_item_once_and_in_order():
    states = parallel_fold(list, list.append, range(500))
    assert sorted(x for state in states for x in state) == list(range(500))
    assert all(state == sorted(state) for state in states)


def total_in_child(size):
    return tb.Frame({"x": np.arange(size)}).select(tb.col("x").sum()).item()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_pool_of_its_own():
    expected = total_in_child(500_000)
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(total_in_child, [500_000]).get(60) == expected


def test_a_pooled_block_is_reused_only_after_its_last_view():
    host_memory.release()
    first = host_memory.empty(1 << 20, np.uint8)
    address, view = first.ctypes.data, first[5:]
    del first
    second = host_memory.empty(1 << 20, np.uint8)
    assert second.ctypes.data != address
    view[:] = 7
    del view
    third = host_memory.zeros(1 << 20, np.uint8)
    assert third.ctypes.data == address and not third.any()


def test_an_impossible_allocation_is_a_limit_error():
    with pytest.raises(tb.LimitError, match="out of memory"):
        host_memory.empty(1 << 60, np.uint8)


@pytest.mark.parametrize("is_fold", [False, True])
def test_an_interrupt_ends_the_long_tasks_of_other_threads(is_fold):
    both_started = threading.Barrier(2, timeout=120)

    def work(*_):
        both_started.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        while True:
            parallel_ranges(max, 1)

    with using_threads(2):
        with pytest.raises(KeyboardInterrupt):
            parallel_fold(list, work, range(2)) if is_fold else parallel_map(work, range(2))
        # The worker is still there to meet the main thread.
        assert sorted(parallel_map(lambda _: both_started.wait(), range(2))) == [0, 1]
