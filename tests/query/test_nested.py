"""Lambdas and the functions of lists, structs, maps and JSON in SQL, beside DuckDB."""

import json
import random
import re

import pyarrow as pa
import pytest

import tabular as tb
from tests.functions.nested_samples import TABLE
from tests.query.oracle import Oracle

ORACLE = Oracle(t=TABLE)
ORACLE.duckdb.sql("set lambda_syntax = 'ENABLE_SINGLE_ARROW'")

EXPRESSIONS = r"""
list_transform(a, lambda x: x * 2 + i); list_apply(w, (x, k) -> x || k)
list_filter(a, lambda x, k: x > i or k = 1); a.list_filter(x -> x % 2).apply(i -> i + t.i)
list_transform(a, lambda x, k: x - a[k - 1] + b[x]); list_transform(u, x -> x - list_avg(u))
list_transform(ll, lambda x, k: list_transform(x, lambda y: y + k + len(x) + i))
list_transform(ls, lambda p: p.y); list_filter(b, lambda x: list_contains(a, x))
[x > k for x, k in a if x <> 2]; [[y for y in x if y > 0] for x in ll]
list_reduce(whole, lambda p, x, k: p + x * k - i, 1); list_reduce(w || ['z'], (p, x) -> x || p)
list_reduce(whole, lambda p, x: list_prepend(x, p), []); list_reduce(whole, (p, x) -> p + x / 2, 0)
list_median(a); list_var_pop(u); list_mode(a[:1]); list_any_value(w); list_product(u)
list_aggregate(w, 'string_agg', '-'); list_aggr(a, 'count'); list_aggr(a, 'quantile_disc', 0.3)
list_bool_or([x > 3 for x in a]); list_max(ll); list_min(ls)
a[2:9:2]; w[:-:-2]; a[i:-2:coalesce(nullif(i, 0), 1)]; list_reverse(a)
list_sort(ll); list_sort(ls, 'DESC', 'NULLS FIRST'); list_unique(ls); list_grade_up(a, 'DESC')
list_select(w, whole); list_where(w, [x > 0 for x in whole]); list_resize(a, abs(i), 7)
list_zip(a, w); list_zip(a, b, i > 0); repeat(a, i); array_pop_back(w); flatten(ll)
list_sort(list_intersect(a, b)); list_has_any(a, b); a @> b; w <@ ['a', '']; ll && [[1], []]
range(i); generate_series(i, -3, -2); range(0, 7, i); u <-> v; u <=> v; list_dot_product(u, v)
range(timestamp '2020-01-01', timestamp '2020-01-02', interval (i + 9) hour)[:coalesce(i, 0)]
struct_insert(s, z := i); struct_update(s, x := a); struct_concat(s, {k: i}); struct_keys(s)
struct_values(s); struct_position(row(i, s.x), 2); struct_contains(row(i, s.x), 1); row(i, a)[2]
map {'k': i, 'l': s.x}; map(range(len(a)), a); map_concat(m, map {'a': i, 'z': 0})
map_extract(m, 'a'); map_contains_value(m, 1); map_contains_entry(m, 'b', 2)
struct_pack(i, k := a); map_from_entries(map_entries(m)); map {1: w}[i]
i in map {1: 2}
doc -> 'a'; doc ->> 'q"'; doc -> 0 ->> '/b'; doc -> '$."é"[#-1]'; doc -> i; doc ->> '$.*[*]'
json(doc); json_extract(doc, '$..a'); json_extract_string(doc, ['a', '$[1]']); doc ->> w[1]
json_type(doc); json_type(doc, '$[*]'); json_keys(doc); json_array_length(doc, 'b')
json_exists(doc, 'a'); json_value(doc, '$[0]'); json_valid(doc[:-2]); json_valid(doc || doc)
to_json(u); to_json(ls); json_array(i, w, doc::json); json_object('k', doc -> 'a', 'm', m)
json_array(coalesce(doc -> 'a', '1'), [doc -> 'b']); (record -> 'n')::int; (record::json).o.x
from_json(record, '{"n": "double", "l": ["varchar"], "o": {"x": "int"}, "s": "json"}')
from_json(doc, '{"a": ["boolean"], "b": "varchar"}'); (record -> 'l')::json[]
array(select x from unnest(t.whole) n(x) where x > 0 order by x desc)
"""
QUERIES = """
select id, unnest(ll, recursive := true), unnest(a) from t
select id, unnest(ls, max_depth := 2) from t
select id, unnest({p: s, q: i}, recursive := true) as ignored from t
select id, generate_subscripts(a, 1), unnest(a) from t
select i, list_transform(list(id order by id), lambda x: x - min(id) + i) from t group by i
select [x + 1 for x in a], count(*) from t group by [x + 1 for x in a]
select id from t where list_sum([x * x for x in a]) > (select avg(id) from t)
select id, json_group_array(doc -> 'a'), json_group_object(id, w) from t group by id
select json_array(j) from (select doc -> 'a' from t union all select json(record) from t) n(j)
"""


@pytest.mark.parametrize("text", re.split(r"; |\n", EXPRESSIONS.strip()))
def test_an_expression_agrees_with_duckdb(text):
    ORACLE.check(f"select id, {text} from t", optimise=[True])


@pytest.mark.parametrize("query", QUERIES.strip().split("\n"))
def test_a_query_agrees_with_duckdb(query):
    ORACLE.check(query)


def run(text):
    return tb.sql(f"select {text}").collect()


def test_damaged_json_is_valid_just_where_duckdb_says():
    rng, texts = random.Random(3), []
    for text in filter(None, TABLE["doc"].to_pylist() * 10):
        at = rng.randrange(len(text))
        texts.append(
            text[:at] + rng.choice(["", *'[]{}",:\\ 0.e-\0']) + text[at + rng.randint(0, 2) :]
        )
    oracle = Oracle(t=pa.table({"x": texts}))
    oracle.check("select x, json_valid(x) from t", in_order=True, optimise=[True])


def test_json_keeps_every_digit_and_nests_without_limit():
    numbers = "[0.10000000000000000001, 1.50, 12e2, -0.0, 1E-7, 18446744073709551616123]"
    expected = "[0.10000000000000000001,1.5,1200.0,-0.0,1e-7,18446744073709551616123]"
    assert run(f"json('{numbers}')").item() == expected
    deep = "[" * 100_000 + "]" * 100_000
    assert tb.sql("select $1 -> 0", params=[deep]).collect().item() == deep[1:-1]


def test_json_is_known_through_a_query():
    query = "json_object('k', j) from (values ('[1]'::json), (null)) v(j)"
    assert [json.loads(x) for (x,) in run(query).rows()] == [{"k": [1]}, {"k": None}]


def test_a_recursive_unnest_can_name_fields_by_their_paths():
    found = run("unnest([{a: 1, b: {c: 2}}], recursive := true, keep_parent_names := true)")
    assert found.to_dict() == {"a": [1], "b.c": [2]}


def test_a_product_of_decimals_is_reduced_in_floats():
    assert run("list_reduce([1.5, 2.25, 0.125], lambda p, x: p * x)").item() == 0.421875


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("list_reduce([]::int[], lambda p, x: p + x)", "needs an initial value"),
        ("map([1, 1], [2, 3])", "the key 1 twice"),
        ("map([1, null], [2, 3])", "cannot be null"),
        ("map([1], [2, 3])", "one length, not 1 and 2"),
        ("[1, 2] <-> [1, null]", "null item"),
        ("[1, 2][1:2:0]", "a step cannot be 0"),
        ("list_select([1], [1, null])", "a position cannot be NULL"),
        ("""'{"a": 1' -> 'a'""", "is not JSON: byte 8 has neither a comma nor }"),
        ("'x'::json", "not JSON"),
        ("""'{"a": 1, "b": 2}'::json::struct(a int)""", "would lose"),
        ("""from_json_strict('{}', '{"a": "int"}')""", "has no key 'a'"),
        ("'[]' -> p from (values ('$[*]'), ('$')) v(p)", "cannot have a wildcard"),
    ],
)
def test_a_bad_value_is_named(text, message):
    with pytest.raises(tb.ComputeError, match=re.escape(message)):
        run(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("list_transform([1], 2)", "write list_transform(list, lambda x: ...)"),
        ("list_transform([1], lambda x, x: x)", "a name of its own"),
        ("list_transform([1], lambda x: sum(x))", "cannot read the parameter"),
        ("list_transform([1], lambda x: (select x))", "cannot read the parameter"),
        ("list_reduce([1], lambda p, x: [p])", "no common type"),
        ("list_aggregate([1], 'summ')", "did you mean 'sum'"),
        ("struct_insert({a: 1}, A := 2)", "two fields named 'a'"),
        ("unnest([[1]], depth := 2)", "did you mean 'max_depth'"),
        ("'{}' -> '$.'", "cannot go on with"),
        ("""from_json('1', '"int) as x, (1"')""", "which is no type"),
        ("x {a: 1}", "syntax error at '{'"),
        ("null::struct(a json)", "JSON can only be a whole type"),
    ],
)
def test_a_mistake_is_found_when_the_query_is_built(text, message):
    with pytest.raises(tb.SchemaError, match=re.escape(message)):
        tb.sql(f"select {text}")
