"""A join to an aggregate of the same scans becomes a window, only where its groups are whole."""

import numpy as np
import pytest

import tabular as tb
from tabular.plan.optimiser import aggregate_merging
from tests.engine.oracles import assert_same_rows, seeded


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    random, folder = seeded(0), tmp_path_factory.mktemp("tables")

    def numbers(most, rows):
        return [None if x == 3 else int(x) for x in random.integers(most, size=rows)]

    frames = {
        "offer": {"item": numbers(500, 4000), "shop": numbers(20, 4000), "cost": numbers(30, 4000)},
        "items": {"id": np.arange(1000) // 2, "size": np.arange(1000) // 10},  # each item twice
        "shops": {"no": np.arange(20), "zone": np.arange(20) % 2},
    }
    for name, columns in frames.items():
        tb.Frame(columns).write(folder / f"{name}.parquet")
    return {name: tb.scan(folder / f"{name}.parquet") for name in frames}


JOINED = "shop = no and zone = 1"
CASES = {
    "the same joins": (True, JOINED, "min(cost)", f"{JOINED} and item = id"),
    "sides swapped": (True, JOINED, "max(cost + no)", "zone = 1 and id = item and no = shop"),
    "a sum would count repeats": (False, JOINED, "sum(cost) / 4", f"{JOINED} and item = id"),
    "fewer rows outside": (
        False,
        f"{JOINED} and cost % 2 = 0",
        "min(cost)",
        f"{JOINED} and item = id",
    ),
    "part of a group": (False, f"{JOINED} and shop > id", "min(cost)", f"{JOINED} and item = id"),
    "fewer rows inside": (False, JOINED, "min(cost)", f"{JOINED} and item = id and cost % 2 = 0"),
    "another row's group": (False, JOINED, "min(cost)", f"{JOINED} and item = size"),
    "another key": (False, JOINED, "min(cost)", f"{JOINED} and cost = id"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_subquery_over_the_same_files(case, tables):
    is_rewritten, outer, value, inner = CASES[case]
    text = f"""select id, shop, cost from items, offer, shops
               where id = item and size = 1 and {outer}
                 and cost <= (select {value} from offer, shops where {inner})"""
    query = tb.sql(text, tables)
    assert query.explain().count("scan '") == (3 if is_rewritten else 5)
    in_memory = tb.sql(text, {name: table.collect() for name, table in tables.items()}).collect()
    assert len(in_memory)
    assert_same_rows(query.collect(), in_memory)


def test_null_keys_match_no_group(tables, monkeypatch):
    monkeypatch.setattr(aggregate_merging, "_MOST_WINDOWED", 1)
    text = """from offer o where cost = (select max(cost) filter (cost < 9) from offer u
                                         where u.item = o.item and u.shop = o.shop)"""
    query = tb.sql(text, tables)
    assert query.explain().count("scan '") == 1
    assert_same_rows(
        query.collect(), tb.sql(text, {"offer": tables["offer"].collect()}).collect(), True
    )
