import numpy as np
import pytest

import tabular as tb
from tabular import col


def test_functions_and_packing_run_on_workers(client, sizes):
    sizes()
    rows = tb.Frame({"x": np.arange(3000)}).lazy()
    double = col("x").map_batches(lambda x: x.to_numpy() * 2, tb.int64, 100)
    query = rows.filter(double > 10).select(ids=double.map_elements(lambda x: [x], "list<int64>"))
    packed = query.pack_sequences("ids", 1000).collect(cluster=client)
    assert packed.explode("ids")["ids"].to_list() == list(range(12, 6000, 2))
    assert packed["ids"].list.len().to_list() == [1000, 1000, 994]
    with pytest.raises(ZeroDivisionError, match="for row 2,500, the value 2500"):
        rows.select(col("x").map_elements(lambda x: 1 / (x - 2500), float)).collect(cluster=client)
