"""Long plans and deep expressions on a device."""

import tabular as tb
from tests.plan.test_depth import FRAME, added, mixed_plan, repeat


def test_a_long_plan(card):
    assert added(mixed_plan(FRAME.lazy(), 25).collect(device=card).to("cpu")) == 250


def test_a_long_chain_of_functions_runs_on_the_cpu(card):
    text = repeat(lambda e: e.str.to_uppercase(), 600, tb.col("s"))
    query = tb.Frame({"s": ["a"]}).lazy().select(text)
    assert query.collect(device=card).to("cpu").rows() == [("A",)]
