"""Declarations are complete, nothing else lists their names, and a new one works everywhere."""

import ast
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.engine.spill import spill_files
from tabular.functions.aggregate.definition import AGGREGATES, Aggregate, Statistic, aggregate
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.window.definition import WINDOW_FUNCTIONS
from tabular.ops.catalog import OPS
from tabular.plan import aggregate_terms, calls
from tabular.plan.terms import Lambda, Reduce, Ref, walk
from tabular.query import functions as sql_functions
from tests.functions import example_aggregate
from tests.random_columns import ALL_TYPES
from tests.thresholds import set_thresholds

ROOT = Path(tb.__file__).parent
OPTIONS = {
    "body": Lambda(aggregate_terms.aggregate("len")),
    "k": 3,
    "descending": True,
    "quantile": 0.5,
    "interpolation": "discrete",
}


def source_nodes():
    sql = ["query/binder", "query/planner", "query/functions"]
    for folder in ("plan", "engine", "cluster", "frame", *sql):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield path.relative_to(ROOT).as_posix(), node


def texts_in(node):
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return {x.value for x in items if isinstance(x, ast.Constant) and isinstance(x.value, str)}


def test_the_source_names_only_what_is_declared_and_keeps_no_lists():
    reducing = {*AGGREGATES.declarations(), *WINDOW_FUNCTIONS.declarations()}
    scalars = set(FUNCTIONS.declarations())
    known = {*reducing, *scalars, *OPS, *calls.SPECIAL, *aggregate_terms.FORMULAS}
    known |= {"grouping"}
    # The position of the name among the arguments of each way to build a term.
    builders = dict.fromkeys(["aggregate", "reduce_rows", "_reduce", "window", "function"], 0)
    builders |= {"_call": 0, "apply": 0, "Reduce": 1, "Window": 1, "Call": 1}
    used, lists = set(), []
    for path, node in source_nodes():
        if isinstance(node, ast.Call):
            place = builders.get(getattr(node.func, "attr", getattr(node.func, "id", "")), 99)
            used |= {(path, x) for each in node.args[place : place + 1] for x in texts_in(each)}
        elif isinstance(node, ast.Compare) and getattr(node.left, "attr", "") == "function":
            names = texts_in(node.comparators[0])
            used |= {(path, name) for name in names}
            if len(names & (reducing | scalars)) > 1:
                lists.append((path, node.lineno))
    assert len(used) > 150
    assert [(path, name) for path, name in used if name not in known] == []
    assert lists == []


@pytest.mark.parametrize("name", list(AGGREGATES.declarations()))
def test_an_aggregate_has_a_form_for_every_type_that_it_takes(name):
    declared = AGGREGATES[name]
    assert declared.__doc__
    parameters = [parameter.name for parameter in declared.parameters()]
    options = {key: OPTIONS[key] for key in parameters if key in OPTIONS}
    arity = declared.result_type.__code__.co_argcount - 1
    taken = 0
    for kinds in product(ALL_TYPES, repeat=arity):
        try:
            term = aggregate_terms.aggregate(name, *(Ref(x, "x") for x in kinds), **options)
        except tb.SchemaError:
            continue
        for reduce in (part for part in walk(term) if isinstance(part, Reduce)):
            own, kinds = reduce.declaration, reduce.argument_types
            others = [own.row_picker(*kinds), own.combiner(*kinds)]
            assert all(AGGREGATES.get(other) for other in others if other)
            has_rows_form = type(own).reduce_rows is not Aggregate.reduce_rows
            assert reduce.accumulator or others[0] or has_rows_form, kinds
            taken += 1
    assert taken


def test_an_incomplete_or_repeated_declaration_is_refused():
    with pytest.raises(TypeError, match="'empty' needs result_type, and accumulator or"):
        aggregate("empty", order_sensitive=False)(type("Empty", (Statistic,), {}))
    again = type("Again", (example_aggregate.MeanSquare,), {})
    with pytest.raises(ValueError, match="'avg' is declared twice"):
        aggregate("again", order_sensitive=False, sql=["avg"])(again)
    with pytest.raises(tb.SchemaError, match="no aggregate 'meen'; did you mean 'mean'"):
        aggregate_terms.aggregate("meen", Ref(tb.int64, "x"))


def test_a_name_in_sql_has_one_meaning_and_fixes_only_real_options():
    registry = sql_functions.registry
    kinds = [
        (FUNCTIONS, registry.SCALARS),
        (AGGREGATES, registry.AGGREGATES),
        (WINDOW_FUNCTIONS, registry.WINDOWS),
    ]
    words = [x for catalog, sql in kinds for x in (*catalog.sql_names(), *sql.entries)]
    assert len(words) == len(set(words))
    for catalog, _ in kinds:
        for word in catalog.sql_names():
            name, fixed = catalog.find_sql(word)
            parameters = {parameter.name for parameter in catalog[name].parameters()}
            # Whether a call can fail is read from its `strict`, so no default may stand for it.
            assert parameters & {"strict"} <= set(fixed) <= parameters, word


def test_a_query_imports_only_the_functions_that_it_calls():
    program = """
import sys, tabular as tb
tb.sql("select avg(x), lower('A') from t", {"t": tb.Frame({"x": [1]})})
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tabular.functions.scalar.strings" in loaded
    assert "tabular.functions.scalar.lists" not in loaded
    assert "tabular.functions.scalar.tensor_functions" not in loaded


def test_a_group_by_imports_only_the_aggregates_that_it_calls():
    program = """
import sys, tabular as tb
tb.Frame({"k": [1], "x": [1]}).group_by("k").agg(tb.col("x").sum())
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    prefix = "tabular.functions.aggregate."
    modules = {name.removeprefix(prefix) for name in loaded if name.startswith(prefix)}
    assert {"sums"} <= modules <= {"definition", "held_text", "sums", "extremes"}


def test_a_function_that_can_fail_sees_only_the_rows_of_its_branch():
    frame = tb.Frame({"s": ["7", "8"], "n": [3, 1 << 50]})
    padded = tb.when(col("n") < 10).then(col("s").str.zfill(col("n")))
    assert frame.select(x=padded)["x"].to_list() == ["007", None]


def test_a_function_that_propagates_nulls_makes_a_left_join_inner():
    left, right = tb.Frame({"k": [1, 2]}).lazy(), tb.Frame({"k": [1], "s": ["ab"]}).lazy()
    joined = left.join(right, on="k", how="left")
    assert "left" not in joined.filter(col("s").str.starts_with("a")).explain()
    assert joined.filter(col("s").str.starts_with("a")).collect().rows() == [(1, "ab")]
    assert joined.filter(col("s").str.len_chars().is_null()).collect().rows() == [(2, None)]


NEW = {
    "mean_square": lambda x: np.mean(np.square(x)),
    "longest_step": lambda x: np.abs(np.diff(x)).max(initial=0),
}


@pytest.mark.parametrize("name", NEW)
def test_a_new_aggregate_works_in_groups_windows_sql_and_on_disk(name, tmp_path, monkeypatch):
    keys, values = np.arange(6000) % 2000, np.arange(6000) * 7 % 101
    frame, new = tb.Frame({"k": keys, "x": values}), col("x")._reduce(name)
    expected = [NEW[name](values[k::2000]) for k in range(2000)]
    assert frame.group_by("k").agg(new).sort("k")["x"].to_list() == pytest.approx(expected)
    assert frame.select(new.over("k"))["x"].to_list() == pytest.approx(expected * 3)

    def sql(query):
        return tb.sql(query, {"t": tb.Frame({"k": [0, 1, 2], "x": [1, 5, 1]})})

    moving = sql(f"select {name}(x) over (order by k rows 1 preceding) as x from t").collect()
    assert moving["x"].to_list() == [NEW[name](x) for x in ([1], [1, 5], [5, 1])]
    refined = f"select {name}(distinct x), {name}(x order by x), {name}(x) filter (k > 0) from t"
    assert sql(refined).collect().row(0) == tuple(map(NEW[name], ([1, 5], [1, 1, 5], [5, 1])))

    opened, make = [], spill_files.tempfile.TemporaryFile
    monkeypatch.setattr(
        spill_files.tempfile, "TemporaryFile", lambda **given: opened.append(1) or make(**given)
    )
    set_thresholds(spill_least_buffer_bytes=16_000, least_morsel_rows=300, most_morsel_rows=300)
    spilled = frame.lazy().group_by("k").agg(new).collect(memory_limit="60KB")
    assert opened and spilled.sort("k")["x"].to_list() == pytest.approx(expected)


def test_sketches_work_by_group():
    frame = tb.Frame({"k": [1, 1, 1, 1, 2], "x": ["b", "a", None, "a", None]})
    profile = col("x")._reduce("sketch.profile", k=1)
    assert frame.group_by("k").agg(profile).sort("k")["x"].to_list() == [
        {"distinct": 2, "extremes": ["a", "b"], "values": ["a"], "counts": [2]},
        {"distinct": 0, "extremes": [], "values": [], "counts": []},
    ]
    assert len(frame.head(0).group_by("k").agg(profile)) == 0


def test_sql_takes_a_declared_option_as_a_constant():
    def run(call):
        return (
            tb.sql(f"select {call} from t", {"t": tb.Frame({"x": [1, None, 3]})}).collect().item()
        )

    assert (run("mean_square(x, 2)"), run("mean_square(x, 3)")) == (5, None)
    with pytest.raises(tb.SchemaError, match=r"write mean_square\(x, \[least\]\)"):
        run("mean_square()")
    with pytest.raises(tb.SchemaError, match="least must be a constant"):
        run("mean_square(x, x)")
    with pytest.raises(tb.SchemaError, match="mean_square does not apply to string"):
        run("mean_square('a')")
