"""NumPy, scikit-learn and the plotting libraries take a frame or a series as it is."""

import datetime as dt

import numpy as np
import pytest

import tabular as tb

X = np.random.default_rng(0).normal(size=(40, 2))
DATA = tb.Frame({"a": X[:, 0], "b": X[:, 1], "y": X @ [1, -3], "kind": ["cat", "dog"] * 20})
GAPS = tb.Frame(
    {
        "day": [dt.date(2024, 1, k) for k in (1, 2, 3)],
        "n": [1, None, 3],
        "x": [0.5, 1.5, 2.5],
        "kind": ["p", "q", "p"],
    }
)


def test_numpys_functions_keep_numpys_meaning():
    for function in (np.mean, np.std, np.sum, np.max, np.median, np.cumsum, np.sort, np.argmin):
        np.testing.assert_array_equal(function(DATA["a"]), function(X[:, 0]))
    np.testing.assert_array_equal(np.round(DATA["a"], 1), X[:, 0].round(1))
    np.testing.assert_allclose(np.var(DATA["a", "b"], axis=0), X.var(axis=0))
    np.testing.assert_array_equal(np.column_stack([DATA["a"], X[:, 1]]), X)
    assert np.shape(GAPS["n"]) == (3,)
    with pytest.raises(tb.ComputeError, match="1 null"):
        np.mean(GAPS["n"])


def test_a_null_is_nan_only_for_a_caller_who_asks_for_floats():
    np.testing.assert_array_equal(np.asarray(GAPS["n"], float), [1, np.nan, 3])
    np.testing.assert_array_equal(np.asarray(GAPS["n", "x"], np.float32)[1], [np.nan, 1.5])
    assert np.asarray(GAPS["n", "kind"]).tolist() == [[1, "p"], [None, "q"], [3, "p"]]
    with pytest.raises(tb.ComputeError, match="1 null"):
        np.asarray(GAPS["n", "x"])
    with pytest.raises(tb.ComputeError, match="would round"):
        np.asarray(tb.Series([2**53 + 1, None]), float)
    with pytest.raises(tb.SchemaError, match="'kind' is string"):
        np.asarray(GAPS["x", "kind"], float)


def test_scikit_learn_splits_scores_and_records_names():
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_score, train_test_split

    train, test, y, _ = train_test_split(DATA, DATA["y"], stratify=DATA["kind"], random_state=0)
    assert train.schema == DATA.schema and len(test) == 10 and y.equals(train["y"])
    model = LinearRegression().fit(train["a", "b"], y)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert model.score(test["a", "b"], test["y"]) == pytest.approx(1)
    with pytest.raises(ValueError, match="same order"):
        model.score(test["b", "a"], test["y"])
    assert cross_val_score(model, DATA["a", "b"], DATA["y"], cv=2) == pytest.approx([1, 1])


def test_a_scikit_learn_pipeline_takes_columns_by_name():
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    rows = GAPS.drop("day").with_columns(note=tb.Series(["aa bb", "bb", "aa"]))
    steps = (SimpleImputer(), ["n"]), (OneHotEncoder(), ["kind"]), (CountVectorizer(), "note")
    columns = make_column_transformer(*steps, remainder="passthrough")
    assert columns.fit_transform(rows)[1].tolist() == [2, 0, 1, 0, 1, 1.5]
    model = make_pipeline(columns, LogisticRegression(C=100)).fit(rows, rows["kind"])
    assert model.predict(rows[rows.columns[::-1]]).tolist() == ["p", "q", "p"]


def test_matplotlib_and_seaborn():
    import seaborn
    from matplotlib.figure import Figure

    axes = Figure().subplots(5)
    [line] = axes[0].plot("day", "x", "", data=GAPS)
    assert line.get_ydata().tolist() == [0.5, 1.5, 2.5]
    assert axes[1].hist(DATA["a"])[0].tolist() == np.histogram(X[:, 0])[0].tolist()
    assert [bar.get_height() for bar in axes[2].bar(GAPS["kind"], GAPS["x"])] == [0.5, 1.5, 2.5]
    seaborn.scatterplot(GAPS, x="x", y="n", hue="kind", ax=axes[3])
    assert axes[3].collections[0].get_offsets().tolist() == [[0.5, 1], [2.5, 3]]
    seaborn.histplot(x=DATA["a"], ax=axes[4])
    assert axes[4].get_xlabel() == "a" and sum(x.get_height() for x in axes[4].patches) == 40


def test_plotly_and_altair():
    import altair
    import plotly.express as px

    traces = px.line(GAPS, x="day", y="n", color="kind").data
    assert (traces[0].name, traces[0].y.tolist()) == ("p", [1, 3])
    assert [trace.name for trace in px.bar(DATA["a", "b"]).data] == ["a", "b"]
    figure = px.scatter(GAPS, x="x", y=GAPS["n"], text=GAPS["kind"])
    np.testing.assert_array_equal(figure.data[0].y, [1, np.nan, 3])
    chart = altair.Chart(GAPS).mark_line().encode(x="day", y="n").to_dict(validate=False)
    assert [chart["encoding"][axis]["type"] for axis in "xy"] == ["temporal", "quantitative"]
    assert [row["n"] for [*rows] in chart["datasets"].values() for row in rows] == [1, None, 3]


def test_what_narwhals_computes_is_left_to_pyarrow():
    import narwhals as nw

    frame = nw.from_native(GAPS)
    assert frame.to_native() is GAPS
    assert (frame["x"] * 2 + frame["n"]).to_list() == [2, None, 8]
    assert frame.filter(frame["x"] > frame["n"] - 1).select(nw.col("x").sum()).item() == 3
