"""Converting TFRecord shards to Parquet shards on two one-thread workers, against one."""

import shutil
from functools import partial

import pyarrow as pa

import tabular as tb
from tabular.cluster.connection import local_cluster
from tests.benchmarks.data import cached
from tests.benchmarks.harness import Case
from tests.benchmarks.tfrecord_cases import arrow_table, example_columns

ROWS = 2_000_000
SHARDS = 8


def cases(settings):
    def write_shards(folder):
        frame = tb.from_arrow(arrow_table(example_columns(settings, ROWS)))
        folder.mkdir(exist_ok=True)
        frame.write(folder / "examples.tfrecord", shards=SHARDS)

    source = cached(settings, "example-shards", write_shards)
    outputs = settings.folder / "from-two-workers", settings.folder / "from-one-worker"

    def convert(client, folder):
        """Finding the types is part of the work."""
        tb.scan(source, cluster=client).write(f"{folder}/", format="parquet", shards=SHARDS)

    def check(*_):
        expected = pa.table(tb.read(source))
        for folder in outputs:
            assert pa.table(tb.read(folder)).equals(expected)

    with local_cluster(2) as two, local_cluster(1) as one:
        peers = {"one worker": lambda: convert(one, outputs[1])}
        ours = partial(convert, two, outputs[0])
        yield Case("TFRecord to Parquet", ours, peers, check, elsewhere=True)
    for folder in outputs:
        shutil.rmtree(folder, ignore_errors=True)
