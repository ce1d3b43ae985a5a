import pickle
import random

import numpy as np
import pytest

import tabular as tb
from tabular.column import DictionaryColumn
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.from_python import from_python
from tabular.column.repetition import TextEncoder, encoded_if_repetitive
from tabular.column.slabs import SlabAllocator
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.devices.pool import parallel_map, using_threads
from tests.thresholds import set_thresholds


def similar_strings():
    """Every size round the short key's limit, and strings that differ in one byte or in zeros."""
    plain = [b"\0" * size for size in range(36)]
    return plain + [x[:k] + b"\x80" + x[k + 1 :] for x in plain for k in range(len(x))]


def test_a_string_has_one_code_wherever_it_lies_in_its_buffer():
    strings, builder = similar_strings(), DictionaryBuilder(tb.binary)
    assert builder.add(from_python(strings)).tolist() == list(range(len(strings)))
    assert [builder.find(from_python([x]))[0] for x in strings] == list(range(len(strings)))
    assert set(builder.find(from_python([x + b"!" for x in strings]))) == {-1}
    assert to_python(builder.dictionary()) == strings


def test_threads_share_a_dictionary_as_it_grows():
    set_thresholds(dictionary_call_rows=300)
    rng, builder = random.Random(0), DictionaryBuilder(tb.string)
    words = [f"{k}".ljust(k % 30, "x") for k in range(3000)]
    parts = [rng.choices(words[: 100 * k], k=2000) for k in range(1, 31)]
    with using_threads(4):
        codes = parallel_map(builder.add, [from_python(part) for part in parts])
    assert [to_python(take(builder.dictionary(), found)) for found in codes] == parts
    assert len(builder) == len(set().union(*parts))


@pytest.mark.parametrize("budget", [(200, 10**9), (10**9, 3000)])
def test_a_dictionary_past_its_budget_is_abandoned(budget):
    builder = DictionaryBuilder(tb.string, budget)
    builder.add(from_python([f"word {k}" for k in range(100)]))
    assert not builder.abandoned
    builder.add(from_python([f"word {k}" for k in range(5000)]))
    assert builder.abandoned and len(builder) < 1000


@pytest.mark.parametrize(
    ("word", "is_repetitive"),
    [
        (lambda k: k % 2000, True),
        (lambda k: k // 20, True),
        (lambda k: k, False),
        (lambda k: k * (k % 2), False),  # one common value among unique ones
    ],
)
def test_readers_and_the_planner_agree_on_what_is_repetitive(word, is_repetitive):
    words = [f"w{word(k)}" for k in range(40_000)]
    column = from_python(words).with_validity(np.arange(len(words)) % 7 != 0)
    assert isinstance(encoded_if_repetitive(column), DictionaryColumn) == is_repetitive
    encoder = pickle.loads(pickle.dumps(TextEncoder(nbytes=400)))
    first, second = (encoder.encode("x", column.slice(k, k + 10_000), 100) for k in (0, 10_000))
    assert (first is not None) == (second is not None) == is_repetitive
    if is_repetitive:
        first = encoder.refresh("x", first)
        assert first.dictionary is second.dictionary
        assert to_python(first) + to_python(second) == to_python(column)[:20_000]


def test_arrays_from_slabs_do_not_overlap():
    set_thresholds(huge_page_bytes=1000)
    slabs = SlabAllocator(10**6)
    arrays = [slabs.zeros(length, np.int32) for length in range(0, 700, 7)]
    for k, array in enumerate(arrays):
        array += k
    assert [x.tolist() for x in arrays] == [[k] * 7 * k for k in range(100)]
    assert arrays[1].base is arrays[2].base is not None
