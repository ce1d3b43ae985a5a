import os

import pytest

from tabular.jit import Kernel, backend, cache, drafts, kernel_from_source

TEXT = "def scaled(x):\n    return helper(x) * FACTOR\n"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The modules that LLVM is asked to compile, with an empty cache."""
    monkeypatch.setenv("TABULAR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(drafts, "ENABLED", False)
    modules, compile_module = [], backend.object_file
    monkeypatch.setattr(
        backend, "object_file", lambda text: modules.append(text) or compile_module(text)
    )
    return modules


def fresh(factor=2, addend=1):
    """The kernel as a new process would define it."""
    helper = kernel_from_source(f"def helper(x):\n    return x + {addend}\n", {})
    return kernel_from_source(TEXT, {"helper": helper, "FACTOR": factor})


def test_a_kernel_is_compiled_once_for_each_signature(compiled):
    assert [fresh()(1), fresh()(5), fresh()(0.5)] == [4, 12, 3.0]
    assert len(compiled) == 2


def test_a_changed_constant_callee_or_mode_compiles_again(compiled):
    unchecked = Kernel(fresh().source.function, checked=False)
    assert [fresh()(1), fresh(factor=3)(1), fresh(addend=2)(1), unchecked(1)] == [4, 6, 6, 4]
    assert len(compiled) == 4


def test_an_attribute_may_share_its_name_with_a_kernel(compiled):
    helper = kernel_from_source("def helper(x):\n    return x + FACTOR.real\n", {"FACTOR": 2})
    outer = kernel_from_source(TEXT, {"helper": helper, "FACTOR": 2})
    helper.source.function.__globals__["real"] = outer
    assert outer(1) == 6


@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: b"", lambda x: x[:-9] + b"\xff" * 9]
)
def test_a_damaged_entry_is_replaced(compiled, tmp_path, damage):
    fresh()(1)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fresh()(1), fresh()(1)] == [4, 4]
    assert len(compiled) == 2


def test_an_unwritable_cache_only_costs_time(compiled, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert [fresh()(1), fresh()(1)] == [4, 4]
    assert len(compiled) == 2


def test_a_full_cache_loses_its_oldest_entries_and_nothing_else(compiled, monkeypatch):
    fresh(factor=2)(1)
    (cache.folder() / "notes.txt").write_text("mine")
    for path in cache.folder().iterdir():
        os.utime(path, (0, 0))
    fresh(factor=3)(1)
    monkeypatch.setattr(cache, "MOST_BYTES", 4096)
    cache.prune()
    assert (fresh(factor=3)(1), len(compiled)) == (6, 2)
    assert (fresh(factor=2)(1), len(compiled)) == (4, 3)
    assert (cache.folder() / "notes.txt").exists()
