import numpy as np
import pytest
from scipy.spatial.distance import cdist

import tabular as tb
from tabular.frame import nearest
from tests.thresholds import set_thresholds


@pytest.mark.parametrize("metric", nearest.METRICS)
@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("count", [3, 70])
def test_the_order_is_that_of_an_exact_search(metric, offset, count):
    """Far from the origin, a float32 matrix product alone cannot tell these rows apart."""
    set_thresholds(nearest_block_elements=1000)
    random = np.random.default_rng(0)
    points, queries = (random.normal(offset, 1, (n, 11)).astype(np.float32) for n in (400, count))
    found = tb.Frame({"row": np.arange(400), "v": points}).nearest("v", queries, 4, metric)
    wide = queries.astype(float), points.astype(float)
    exact = -wide[0] @ wide[1].T if metric == "dot" else cdist(*wide, metric)
    assert found.columns == ["query", "row", "v", "distance"]
    assert found["query"].to_numpy().tolist() == np.repeat(range(count), 4).tolist()
    assert found["row"].to_numpy().tolist() == exact.argsort()[:, :4].ravel().tolist()
    np.testing.assert_allclose(found["distance"].to_numpy(), np.sort(exact)[:, :4].ravel(), 1e-6)


@pytest.mark.parametrize("metric", nearest.METRICS)
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-30), ("f4", 1e-21), ("f4", 1e25), ("f2", 1), ("i2", 99)]
)
def test_no_size_or_type_of_value_changes_the_order(metric, dtype, scale):
    random = np.random.default_rng(1)
    points, queries = ((random.normal(size=(n, 5)) * scale).astype(dtype) for n in (300, 20))
    frame, wide = tb.Frame({"v": points}), (queries.astype(float), points.astype(float))
    exact = np.sort(-wide[0] @ wide[1].T if metric == "dot" else cdist(*wide, metric))[:, :3]
    for count in (1, 20):
        found = frame.nearest("v", queries[:count], 3, metric)["distance"].to_numpy()
        np.testing.assert_allclose(found, exact[:count].ravel(), 1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_beyond_float64_are_measured(scale):
    frame = tb.Frame({"v": np.array([[6, 8], [3, 4], [5, 12]]) * scale})
    found = frame.nearest("v", [0, 0], 2, "euclidean")["distance"].to_numpy()
    np.testing.assert_allclose(found, [5 * scale, 10 * scale])


@pytest.mark.parametrize("buffer_bytes", [2000, 1 << 26])
def test_a_scan_streams_to_the_same_rows(buffer_bytes, tmp_path):
    set_thresholds(shrink_buffer_bytes=buffer_bytes, arrow_morsel_rows=50)
    points = np.random.default_rng(2).integers(1, 4, (900, 3)).astype(np.float32)  # many ties
    frame = tb.Frame({"row": np.arange(900), "v": points})
    for k in range(6):
        frame.slice(150 * k, 150).write(tmp_path / f"{k}.arrow")
    odd = tb.col("row") % 2 == 1
    query = tb.scan(tmp_path / "*.arrow").filter(odd).nearest("v", points[:3], 5, "euclidean")
    expected = 2 * cdist(points[:3], points[1::2]).argsort(kind="stable")[:, :5].ravel() + 1
    assert query.columns == ["query", "row", "v", "distance"]
    assert query.collect()["row"].to_list() == expected.tolist()
    assert query.filter(tb.col("row") > 99).collect()["row"].to_list() == [*expected[expected > 99]]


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
