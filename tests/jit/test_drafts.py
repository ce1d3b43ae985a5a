from itertools import count

import numpy as np
import pytest

from tabular.jit import Array, Kernel, KernelFault, backend, drafts, f32
from tabular.jit.language import add_in_any_order


@pytest.fixture
def made(tmp_path, monkeypatch):
    """What LLVM is asked for, in order, with an empty cache."""
    monkeypatch.setenv("TABULAR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(drafts, "ENABLED", True)
    monkeypatch.setattr(drafts, "MOST_SECONDS", 1e9)
    calls = []

    def note(name, label):
        generate = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda text: calls.append(label) or generate(text))

    note("draft_object_file", "draft")
    note("object_file", "optimised")
    return calls


def first_and_last(values: Array) -> int:
    assert values[0] > 0, "the first value must be positive"
    return values[0] + values[len(values) - 1]


def total(values: Array) -> float:
    result = f32(0)
    for i in range(len(values)):
        result = add_in_any_order(result, values[i])
    return result


FEW, MANY = np.array([1, 2]), np.full(drafts.LARGEST_ARRAY + 1, 5)


def test_small_work_gets_a_draft_which_is_cached(made):
    assert [Kernel(first_and_last)(FEW) for _ in range(2)] == [3, 3]
    assert made == ["draft"]


def test_large_work_replaces_the_draft_for_good(made):
    kernel = Kernel(first_and_last)
    assert [kernel(FEW), kernel(MANY), kernel(FEW), kernel(MANY)] == [3, 10, 3, 10]
    assert made == ["draft", "optimised"]


def test_optimised_code_on_disk_is_preferred(made):
    assert [Kernel(first_and_last)(MANY), Kernel(first_and_last)(FEW)] == [10, 3]
    assert made == ["optimised"]


def test_a_draft_that_has_run_for_long_is_replaced(made, monkeypatch):
    monkeypatch.setattr(drafts, "MOST_SECONDS", 0.5)
    monkeypatch.setattr(drafts, "perf_counter", count().__next__)
    kernel = Kernel(first_and_last)
    assert (kernel(FEW), made) == (3, ["draft"])
    assert (kernel(FEW), kernel(FEW), made) == (3, 3, ["draft", "optimised"])


def test_a_sum_does_not_change_its_digits_as_a_kernel_warms_up(made):
    kernel, values = Kernel(total), np.random.default_rng(0).random(1000, np.float32)
    first = kernel(values)
    kernel(MANY.astype(np.float32))
    assert kernel(values) == first and made == ["optimised"]


def test_a_draft_reports_faults(made):
    with pytest.raises(KernelFault, match="must be positive"):
        Kernel(first_and_last)(-FEW)
    assert made == ["draft"]


def test_a_prepared_call_takes_other_arrays_and_outlasts_its_draft(made, monkeypatch):
    call = Kernel(first_and_last).prepare(FEW)
    assert (call([np.array([3, 4, 100])]), made) == (7, ["draft"])
    monkeypatch.setattr(drafts, "MOST_SECONDS", -1)
    assert (call([FEW]), call([FEW]), made) == (3, 3, ["draft", "optimised"])
    with pytest.raises(KernelFault, match="must be positive"):
        call([-FEW])
