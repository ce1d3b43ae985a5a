import pickle
import random
import warnings

import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Batch
from tabular.column.to_python import to_python
from tabular.errors import TabularError
from tabular.formats.dataset import open_dataset
from tabular.formats.protocol import Request, run_pieces
from tabular.formats.splitting import rejects_of_part, split_table

ROWS = 60
TEXTS = ["plain", 'a "quote"', "two\nlines", "7,x\n8,y\n", '"\n1,"', "\r\n", '}\n{"n": 1}', "é"]
ALL = Request()


def copied(value):
    return pickle.loads(pickle.dumps(value))


def elsewhere(function, items):
    """A `map` that shares nothing with its caller."""
    return [copied(copied(function)(copied(item))) for item in items]


@pytest.fixture(params=[None, elsewhere], ids=["typed here", "typed elsewhere"])
def spread(request):
    return request.param


def frame(rows=ROWS, start=0):
    rng = random.Random(start)
    numbers = range(start, start + rows)
    return tb.Frame({"n": list(numbers), "text": [rng.choice(TEXTS) for _ in numbers]})


def rows_of(tables, request=ALL):
    schema = tables[0].schema
    schema = schema if request.columns is None else schema.select(request.columns)
    batches = [batch for table in tables for batch in run_pieces(table.pieces(request))]
    assert all(batch.schema == schema for batch in batches)
    whole = Batch.concat([Batch.empty(schema), *batches])
    return schema, len(whole), {name: to_python(column) for name, column in whole.columns.items()}


def outcome(source, about_bytes=None, request=ALL, **options):
    """Rows, rejects and warnings, or else the error: of the local scan, or of its parts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            dataset = open_dataset(source, **options)
            tables = [dataset]
            if about_bytes:
                tables = list(map(copied, split_table(dataset, request, about_bytes)))
            rows = rows_of(tables, request)
        except TabularError as error:
            return type(error), str(error)
    for table in tables:
        dataset.rejects.extend(rejects_of_part(table))
    return rows, dataset.rejects.listed(), sorted({str(warning.message) for warning in caught})


def assert_parts_agree(source, spread, sizes=(1, 97, 10**6), **options):
    expected = outcome(source, **options)
    for size in sizes:
        assert outcome(source, size, spread=spread, **options) == expected
    return expected


def write_batches(path, table, rows, **options):
    opener = pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file
    with opener(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "tfrecord", "parquet", "arrow"])
def test_one_file_is_divided(tmp_path, spread, suffix):
    path = tmp_path / f"t.{suffix}"
    if suffix == "arrow":
        write_batches(path, pa.table(frame()), 7)
    else:
        frame().write(path, **({"row_group_size": 7} if suffix == "parquet" else {}))
    (_, _, values), _, _ = assert_parts_agree(path, spread)
    assert values == frame().to_dict()
    assert len(split_table(open_dataset(path, spread=spread), ALL, 97)) > 5
    for columns in (), ("text",):
        assert_parts_agree(path, spread, [200], request=Request(columns))


@pytest.mark.parametrize("suffix", ["csv.gz", "jsonl.zst", "tfrecord.gz", "parquet.gz", "h5"])
def test_a_file_that_cannot_be_divided_is_one_part(tmp_path, spread, suffix):
    for k in range(3):
        frame(start=k * ROWS).write(tmp_path / f"{k}.{suffix}")
    assert assert_parts_agree(tmp_path, spread, [1])[0][1] == 3 * ROWS
    dataset = open_dataset(tmp_path, spread=spread)
    assert [len(split_table(dataset, ALL, size)) for size in (1, 10**6)] == [3, 1]
