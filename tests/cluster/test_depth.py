"""A long plan, which one task runs whole."""

import tabular as tb
from tests.plan.test_depth import FRAME, added, repeat


def test_a_long_plan(client):
    query = repeat(
        lambda q: q.with_columns(x=tb.col("x") + 1).filter(tb.col("x") > 0), 400, FRAME.lazy()
    )
    assert added(query.collect(cluster=client, optimize=False)) == 400
