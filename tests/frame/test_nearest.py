import numpy as np
import pytest
from scipy.spatial.distance import cdist

import tabular as tb
from tabular.frame import nearest
from tests.thresholds import set_thresholds


@pytest.mark.parametrize("metric", nearest.METRICS)
@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_order_is_that_of_an_exact_search(metric, offset):
    """Far from the origin, a float32 matrix product alone cannot tell these rows apart."""
    set_thresholds(nearest_block_elements=1000)
    random = np.random.default_rng(0)
    points, queries = (random.normal(offset, 1, (n, 8)).astype(np.float32) for n in (400, 3))
    found = tb.Frame({"row": np.arange(400), "v": points}).nearest("v", queries, 4, metric)
    wide = queries.astype(float), points.astype(float)
    exact = -wide[0] @ wide[1].T if metric == "dot" else cdist(*wide, metric)
    assert found.columns == ["query", "row", "v", "distance"]
    assert found["query"].to_numpy().tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert found["row"].to_numpy().tolist() == exact.argsort()[:, :4].ravel().tolist()
    np.testing.assert_allclose(found["distance"].to_numpy(), np.sort(exact)[:, :4].ravel(), 1e-6)


def test_rows_without_a_distance_never_match_and_ties_go_to_the_earlier():
    cells = [None, [0, 0], [np.nan, 1], [0, 3], [2, 0], [1, 0]]
    frame = tb.Frame({"row": range(6), "v": cells}, schema={"v": tb.TensorType(tb.float32, 2)})
    found = frame.nearest("v", [1, 0], k=9).select("row", "distance").to_dict()
    assert found == {"row": [4, 5, 3], "distance": [0, 0, 1]}
    assert frame.head(0).nearest("v", [1, 0]).shape == frame.nearest("v", [1, 0], 0).shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("v", [1, 2, 3]), r"\(3,\) .* \(2,\)"),
        (("row", [1, 2]), "'row' is int64"),
        (("v", [1, 2], 1, "cosin"), "did you mean 'cosine'"),
        (("v", [1, 2], -1), "negative"),
        (("v", [0, 0]), "all zeros"),
        (("v", [[1, 2]]), "adds a column 'query'"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    frame = tb.Frame({"row": [1], "query": ["a"], "v": np.ones((1, 2))})
    with pytest.raises(tb.SchemaError, match=message):
        frame.nearest(*arguments)
