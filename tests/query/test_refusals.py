"""Each query is refused with these words, and with a caret at the `‸`."""

import random

import pytest

import tabular as tb
from tests.query.tables import TABLES
from tests.query.test_answers import QUERIES

FRAMES = {name: tb.from_arrow(table) for name, table in TABLES.items()}
REFUSALS = {
    # Names
    "select ‸smal from t": "no column 'smal'; did you mean 'small'?",
    "select ‸t.smal from t": "table 't' has no column 'smal'; did you mean 'small'?",
    "select ‸v.a from t": "no table or struct 'v'",
    "select ‸a from t, u": "'a' is ambiguous; write t.a or u.a",
    "select ‸pair.z from t": "no field 'z'",
    "select * from ‸tt": "no table 'tt'; did you mean 't'?",
    "select ‸sqr(a) from t": "no function 'sqr'; did you mean 'sqrt'?",
    "select * from ‸rang(3)": "did you mean 'range'?",
    "select a::‸integr from t": "no type 'integr'; did you mean 'integer'?",
    "select * exclude (‸smal) from t": "did you mean 'small'?",
    "select sum(a) over ‸w from t": "no window 'w'",
    "select 1 from t ‸join u using (id)": "the right side of this join has no column 'id'",
    "select ‸u.c from t semi join u using (a)": "no table or struct 'u'",
    "select 1 from u ‸v(p, q, r)": "names 3 columns, but there are 2",
    "with p as (select 1), ‸p as (select 2) from p": "two CTEs are named 'p'",
    # Syntax
    "‸": "the query is empty",
    "select 1; ‸select 2": "one statement at a time",
    "select ‸'abc": "never closed",
    "select 1 ‸/* note": "never closed",
    "select 1 +‸": "syntax error at the end",
    "select 1,‸, 2": "syntax error at ','",
    "select (1‸": "expected )",
    "select 1 ‸as": "expected something after as",
    "select 1 from t join u ‸on": "expected something after on",
    "select 1 from t ‸join u": "needs ON or USING",
    "select 1 from t ‸group by": "expected something after",
    "select a between 1 ‸2 from t": "expected AND",
    "‸select from t": "expected something after select",
    "select 1 ‸null": "syntax error at 'null'",
    "select 1 from t ‸order limit 1": "syntax error at 'order'",
    "select (pair).p ‸{'k': 1} from t": "syntax error at '{'",
    "select sum(a) ‸over from t": "expected something after over",
    "‸else 1": "syntax error",
    "select ‸*": "needs a table",
    "select a is ‸3 from t": "IS must be followed by",
    "select ‸a in () from t": "at least one value",
    "select ‸1 order by 1 union select 2": "needs parentheses",
    "select 1 limit 1 ‸where true": "WHERE must come before",
    # What we do not do
    "‸insert into t values (1)": "INSERT is not supported",
    "‸df.head()": "a statement starts with SELECT",
    "copy t ‸from 'a.csv'": "COPY FROM is not supported",
    "select * from t ‸for update": "FOR UPDATE is not supported",
    "select s ‸collate nocase from t": "COLLATE is not supported",
    "select abs(lambda ‸x: x) from t": "a lambda in this place is not supported",
    "select abs(‸distinct a) from t": "DISTINCT with abs() is not supported",
    "select abs(a) ‸over () from t": "OVER with abs() is not supported",
    "select rank() ‸filter (where f) over () from t": "FILTER with rank() is not supported",
    "select sum(a ‸ignore nulls) from t": "IGNORE NULLS with sum() is not supported",
    "select 1 as k ‸except by name select 1 as k": "EXCEPT BY NAME is not supported",
    "select ‸interval 1 month": "can only be added to a date",
    # Meaning
    "select ‸a, count(*) from t": "column 'a' must be in GROUP BY or inside an aggregate",
    "select b from t group by b order by ‸a": "column 'a' must be in GROUP BY",
    "select (select ‸t.a) from t group by b": "column 'a' must be in GROUP BY",
    "select 1 from t where ‸sum(a) > 1": "WHERE cannot contain an aggregate",
    "select 1 from t where ‸rank() over () = 1": "WHERE cannot contain a window function",
    "select count(*) from t group by ‸1": "GROUP BY cannot contain an aggregate",
    "select ‸sum(max(a)) from t": "cannot contain an aggregate",
    "select ‸rank() from t": "needs OVER",
    "select a from t order by ‸2": "from 1 to 1",
    "select a from t order by ‸'a'": "the number of a column",
    "select a from t limit -‸1": "cannot be negative",
    "select a from t limit ‸'x'": "must be a whole number",
    "select ‸sqrt(1, 2)": "write sqrt(x)",
    "select ‸s + s from t": "|| joins text",
    "select ‸s = a from t": "cannot compare string with int64",
    "select 1 from t where ‸s": "a condition must be bool",
    "select (select ‸a, c from u)": "must have 1 column(s), not 2",
    "select 1, 2 union select ‸3": "not 2 and 1 columns",
    "select a from t union select [‸s] from t": "have no common type",
    "values (1), (‸1, 2)": "the same number of values",
    "select 1 from t ‸asof join u on t.a = u.a": "needs one of <, <=, > or >=",
    "select 1 from t ‸full join lateral (select t.a) z on true": "cannot read the left side",
    "select ‸? + 1": "params has no value for $1",
}


@pytest.mark.parametrize("marked", REFUSALS)
def test_refusal(marked):
    with pytest.raises(tb.SchemaError) as caught:
        tb.sql(marked.replace("‸", ""), FRAMES)
    reason, line, caret = str(caught.value).splitlines()
    assert REFUSALS[marked] in reason
    assert len(caret) - len("  1 | ^") == marked.index("‸"), f"\n{line}\n{caret}"


def test_the_place_is_on_its_own_line_with_control_characters_blanked():
    with pytest.raises(tb.SchemaError) as caught:
        tb.sql("select 1,\n\t'\x1b', idd\nfrom t", FRAMES)
    assert str(caught.value).splitlines()[1:] == ["  2 |  ' ', idd", "            ^"]


@pytest.mark.parametrize(
    "query",
    [
        "select (select c from u)",
        "select (select c from u where u.a = t.a) from t",
        "select s::int from t",
        "select 300::int8",
    ],
)
def test_a_bad_value_is_an_error_when_the_query_runs(query):
    with pytest.raises(tb.ComputeError):
        tb.sql(query, FRAMES).collect()


def test_deep_nesting_is_a_limit():
    with pytest.raises(tb.LimitError, match="nested too deeply"):
        tb.sql("select " + "(" * 5000 + "1" + ")" * 5000)


def damaged(query, chance):
    words = query.replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split()
    for _ in range(chance.randint(1, 2)):
        spare = chance.choice(chance.choice(list(QUERIES.values())).split())
        start = chance.randint(0, len(words))
        words[start : start + chance.randint(0, 2)] = [spare] * chance.randint(0, 1)
    return " ".join(words)


def test_a_mistyped_query_raises_only_our_errors():
    chance, refused = random.Random(0), 0
    for query in QUERIES.values():
        for _ in range(3):
            try:
                tb.sql(damaged(query, chance), FRAMES)
            except tb.TabularError:
                refused += 1
    assert refused > len(QUERIES)
