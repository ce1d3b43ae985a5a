import pytest

import tabular as tb
from tabular import col
from tabular.engine.pipeline import expression_executor

COLUMNS = {f"c{k}": [None if k % 7 == 3 else k - 5, 1] for k in range(20)}


@pytest.mark.parametrize(
    "formula",
    [
        lambda k: col("c0") + col("c1") * k,
        lambda k: col("c3") - k,
        lambda k: 100 // col(f"c{k}"),
        lambda k: col("c9") % (k - 2),
        lambda k: col(f"c{k}") / (k + 0.5),
    ],
)
def test_like_terms_over_one_row_are_as_over_two(formula, monkeypatch):
    packs, pack = [], expression_executor.pack_like_terms
    monkeypatch.setattr(
        expression_executor, "pack_like_terms", lambda *given: packs.extend(pack(*given)) or packs
    )
    terms = {f"t{k}": formula(k) for k in range(20)} | {"other": -col("c1"), "same": formula(1)}
    frame = tb.Frame(COLUMNS)
    expected, found = frame.select(**terms).head(1), frame.head(1).select(**terms)
    assert [len(x.terms) for x in packs] == [20]
    assert (found.schema, found.to_dict()) == (expected.schema, expected.to_dict())
