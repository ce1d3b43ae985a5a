import numpy as np

import tabular as tb


def test_columns_that_pass_through_are_not_copied():
    frame = tb.Frame({"x": np.arange(300_000)})
    derived = frame.with_columns(y=tb.col("x") + 1).rename({"x": "z"}).slice(5)
    assert np.shares_memory(derived["z"].to_numpy(), frame["x"].to_numpy())
