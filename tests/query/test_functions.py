"""The functions of text, time, lists and maps, against DuckDB."""

import re

import pytest

import tabular as tb
from tests.functions.samples import FRAME, TABLE
from tests.query.oracle import Oracle, same_rows

CALLS = r"""
s like 'a%'; s like '%a%é%'; s like '%a_b%😀'; s like '_%_日_%'; s like ''; s like '%'; s like wild
s like '%!%%' escape '!'; s ilike '%bÉ%'; s not like '%aa%'; 'aéa' like wild; s glob '*[a-b]?é*'
s similar to 'a.*'; s ^@ p; s || i; concat(s, i, p); concat_ws('é', s, p, null); length(s)
strlen(s); upper(s); reverse(s); ascii(s); unicode(s); left(s, i); right(s, i); repeat(p, i)
substring(s, i); substring(ascii, i, n - 5); substring(s, i, n); s[i]; s[i:n]; s[:-2]
trim(s); ltrim(s, p); rtrim(s, 'aé'); lpad(s, n, p); rpad(s, n - 2, 'é日x'); contains(s, p)
strpos(s, p); instr(s, ''); replace(s, p, ascii); replace(s, '', p); string_split(s, p)
string_split(s, ''); split_part(s, 'a', i); ends_with(s, p); upper(null); length(null)
regexp_matches(s, 'B.', 'i'); regexp_matches(s, p); regexp_replace(s, '(a)(.)', '\2\1')
regexp_replace(s, '\ba', '_', 'g'); regexp_extract(s, '(a+)(.)', 2); regexp_extract(s, 'é.')
regexp_extract_all(s, 'a(.)', 1); regexp_split_to_array(s, '[, ]+'); regexp_matches(s, '.', 'l')
year(d); quarter(t); week(t); dayofweek(t); isodow(d); dayofyear(t); isoyear(t); yearweek(d)
decade(t); century(t); millennium(d); hour(t); minute(clock); second(t); millisecond(t)
extract(microseconds from t); epoch(t); epoch(d); epoch_ms(t); epoch_us(t); epoch_ms(i)
extract(day from t - u); extract(hour from t - u); extract(second from t - u); epoch(t - u)
date_trunc('month', t); date_trunc('week', t); date_trunc('hour', t); date_trunc('year', d)
date_trunc('century', t); time_bucket(interval 7 hour, t); time_bucket(interval 5 month, d)
date_diff('day', t, u); date_diff('month', t, u); date_diff('hour', t, u); date_diff('week', t, u)
date_diff('year', d, u); date_diff('quarter', t, u); date_diff('second', t, u)
date_diff('decade', t, u); last_day(t); dayname(d); monthname(t); make_date(2000 + i, 2, n + 1)
t + to_months(i); d + n; d - interval 1 year; clock + interval 20 hour; d + clock; t - u
date_add(d, interval 2 month); strftime(t, '%x %X.%f %g %-m %z'); strftime(d, '%c')
strptime(strftime(t, '%d.%m.%Y %H%M%S.%f'), '%d.%m.%Y %H%M%S.%f'); try_strptime(ascii, '%d')
epoch(t at time zone 'Europe/Paris'); z at time zone 'America/New_York'; epoch(to_timestamp(i / 4))
len(ints); ints[i]; ints[i:n]; words[2:]; ints[1:-1:2]; [i, n, null]; list_contains(ints, i)
list_position(words, 'a'); list_sum(ints); list_sum(floats); list_sum(prices); list_avg(ints)
list_min(words); list_max(prices); list_sort(ints); list_sort(words, 'desc', 'nulls first')
list_sort(list_distinct(words)); list_unique(ints); list_count(ints); list_reverse(floats)
ints || ints; list_concat(ints, [n]); list_append(words, p); flatten([ints, null, [i]])
array_to_string(words, '-'); array_to_string(ints, ''); list_first(ints); contains(ints, 1)
list_position(ints, i); regexp_extract_all(s, '(a)?b', 1); regexp_extract(s, '(a)|(b)', 2)
list_contains(ints, null); [null][1]; len([]); list_sort([]); list_sum([null]); null || ints
pairs['a']; pairs[p]; map_keys(pairs); map_values(pairs); map_contains(pairs, p); cardinality(pairs)
"""


@pytest.fixture(scope="module")
def oracle():
    return Oracle(samples=TABLE)


@pytest.mark.parametrize("call", re.split(r"; |\n", CALLS.strip()))
def test_agrees_with_duckdb(oracle, call):
    query = f"select {call} from samples"
    pairs = enumerate(zip(oracle.found(query), oracle.expected(query), strict=True))
    wrong = [(row, x, y) for row, (x, y) in pairs if not same_rows([x], [y], in_order=True)]
    assert not wrong[:2]


@pytest.mark.parametrize(
    "call",
    [
        "s like 'a!' escape '!'",
        "regexp_matches(s, '[')",
        "regexp_matches(s, 'a', 'g')",
        "date_part('fortnight', t)",
        "date_trunc('era', t)",
        "strftime(t, '%Q')",
        "t at time zone 'Nowhere'",
        "list_sort(ints, 'up')",
    ],
)
def test_a_bad_argument_is_refused_when_the_query_is_built(call):
    with pytest.raises(tb.SchemaError):
        tb.sql(f"select {call} from samples", {"samples": FRAME})
