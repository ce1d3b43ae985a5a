import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Batch, types
from tabular.column.dictionary import decode, encode
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.partitioning import split_partitions
from tabular.engine.partitioning.by_hash import hash_partition_ids
from tabular.engine.partitioning.by_range import choose_bounds, range_partition_ids
from tabular.engine.partitioning.ipc import IpcSlicer, from_ipc, to_ipc
from tabular.plan.terms import Ref, SortKey
from tests.engine.oracles import random_frame, ranks, seeded
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch

KEYS = [tb.int8, tb.uint64, tb.float64, tb.bfloat16, tb.complex64, tb.string, tb.Decimal(38, 10)]
KEYS += [tb.TensorType(tb.float32, 2), types.as_type("list<struct<a: string, b: float64>>")]


def column(values, kind):
    return tb.Frame({"x": values}, schema={"x": kind})._plan.batch["x"]


@pytest.mark.parametrize("length", [0, 1, 100])
def test_every_type_passes_through_arrow_ipc(length):
    batch = random_batch(seeded(length), ALL_TYPES, length)
    stream = to_ipc(batch)
    assert_same_batch(from_ipc(stream.to_pybytes()), batch)
    pa.ipc.open_stream(stream).read_all().validate(full=True)
    assert len(from_ipc(to_ipc(Batch({}, length)))) == length


def test_cuts_of_batches_join_whatever_their_encodings():
    batches = [random_batch(seeded(0), ALL_TYPES, 0)]
    for seed in range(6):
        columns = random_batch(seeded(seed), ALL_TYPES, 60).columns.values()
        batches.append(Batch(dict(zip(batches[0].columns, columns, strict=True))))
    for name in batches[0].columns:
        parts = [batch.select([name]) for batch in batches]
        streams = [IpcSlicer(x).stream(*span) for x in parts[1:] for span in [(0, 13), (13, 60)]]
        assert_same_batch(from_ipc(*streams), Batch.concat(parts))


def test_a_few_rows_leave_a_large_dictionary_behind():
    text = encode(column([f"word {k}" for k in range(10_000)], tb.string))
    assert to_ipc(Batch({"x": text.slice(5, 8)})).size < 1000


@pytest.mark.parametrize("kind", KEYS, ids=str)
def test_equal_keys_get_one_part_in_any_batch(kind):
    frame = random_frame(seeded(kind), 200, distinct=40, k=kind)
    batch = frame._plan.batch
    parts = np.concatenate(
        [hash_partition_ids([batch["k"].slice(k, k + 20)], 7) for k in range(0, 200, 20)]
    )
    found = set(zip(ranks(frame, "k"), parts, strict=True))
    assert len(found) == len(set(ranks(frame, "k")))
    assert len(set(parts)) > 3


def test_a_hash_depends_on_the_value_and_not_on_its_storage():
    kinds = [tb.int8, tb.int64, tb.uint64, tb.float32, tb.float64, tb.float16]
    assert (
        len({tuple(hash_partition_ids([column([0, 1, 100], kind)], 1000)) for kind in kinds}) == 1
    )
    text = column(["a", None, "", "a longer string", "a"], tb.string)
    assert (
        hash_partition_ids([decode(text)], 99).tolist()
        == hash_partition_ids([encode(text)], 99).tolist()
    )


@pytest.mark.parametrize("kind", KEYS, ids=str)
def test_parts_by_range_follow_one_another(kind):
    batch = random_frame(seeded(kind), 200, distinct=30, k=kind, j=tb.int8)._plan.batch
    for flag in (False, True):
        keys = [SortKey(Ref(kind, "k"), flag, not flag), SortKey(Ref(tb.int8, "j"))]
        bounds = choose_bounds(batch.slice(0, 50), keys, 6)
        parts = split_partitions(batch, range_partition_ids(batch, keys, bounds, flag), 11)
        assert sum(len(part) > 0 for part in parts) > 3
        in_turn = Batch.concat([sort_batch(part, keys) for part in parts])
        assert_same_batch(in_turn, sort_batch(batch, keys))
