import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tests.engine.oracles import seeded
from tests.query.oracle import Oracle


def _tables():
    random = seeded(1)

    def column(values, rows, kind=None, nulls=0.2):
        picks = [values[k] for k in random.integers(len(values), size=rows)]
        return pa.array([None if random.random() < nulls else x for x in picks], kind)

    def facts(rows):
        return pa.table(
            {
                "id": pa.array(range(rows), pa.int64()),
                "k": column(range(20), rows, pa.int64()),
                "g": column(range(3), rows, pa.int64()),
                "n": column(range(-50, 50), rows, pa.int16()),
                "x": column([0.25, 1.5, -2.0], rows, pa.float64()),
                "m": column([Decimal("1.25"), Decimal("-7.10")], rows, pa.decimal128(7, 2)),
                "s": column(["ant", "anchor", "bee", "é"], rows, pa.string()),
                "day": column([dt.date(2020, 1, d) for d in range(1, 29)], rows, pa.date32()),
            }
        )

    sizes = pa.table({"key": range(20), "size": [k % 4 for k in range(20)]})
    return {"t": facts(200), "u": facts(120), "nothing": facts(0), "d": sizes}


class Files(Oracle):
    """The same tables, which we scan from Parquet."""

    def __init__(self, folder, **tables):
        super().__init__(**tables)
        for name, table in tables.items():
            pq.write_table(table, folder / f"{name}.parquet", row_group_size=50)
            self.frames[name] = tb.scan(folder / f"{name}.parquet")

    def plan(self, query, in_order=False):
        """The lines of the optimised plan, once its rows are known to be DuckDB's."""
        self.check(query, in_order, optimise=[True])
        tree = tb.sql(query, self.frames).explain().partition("\nPipelines")[0]
        return [line.strip() for line in tree.splitlines()]

    def count(self, query, operator):
        return sum(line.startswith(operator) for line in self.plan(query))


@pytest.fixture(scope="package")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("optimiser"), **_tables())
