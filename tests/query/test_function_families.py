"""SQL's functions of text and numbers, and its rarer aggregates, beside DuckDB on seeded data."""

import datetime as dt
import math
import random
import uuid

import polars as pl
import pyarrow as pa
import pytest

import tabular as tb
from tabular.query.functions import utilities
from tests.query.oracle import Oracle, same_rows

ROWS = 150
PIECES = [*"aaabbc /.%\\-_", "é", "e\u0301", "ß", "漢", "🦆", "한", "\0"]
CLUSTERS = ["a", "e\u0301", "🇫", "🇷", "👍", "🏽", "\u200d", "♂\ufe0f", "\n", "क", "\u094d", "ि"]
CLUSTERS += ["\u1112", "\u1161", "\u11ab", "한", "é"]


@pytest.fixture(scope="module")
def oracle():
    rng = random.Random(18)

    def column(make, kind=None):
        return pa.array([None if rng.random() < 0.1 else make() for _ in range(ROWS)], kind)

    def text(pieces, sizes):
        return lambda: "".join(rng.choices(pieces, k=rng.choice(sizes)))

    def real():
        plain = rng.choice([0.0, 0.5, 2.5, 0.125, 9.995, 999999.5, 1e-5, 1e22, 5e-324])
        return rng.choice([-1, 1]) * rng.choice([plain, rng.random() * 10 ** rng.randint(-8, 18)])

    table = {
        "s": column(text(PIECES, range(9))),
        "t": column(text(PIECES, range(1, 7))),
        "long": column(text("ab", [0, 30, 55, 56, 63, 64, 65, 119, 120, 200])),
        "u": column(text(CLUSTERS, range(7))),
        "i": column(lambda: rng.randint(-(2**62), 2**62) >> rng.randrange(63)),
        "n": column(lambda: rng.randint(-3, 12), pa.int32()),
        "k": column(lambda: rng.randrange(40), pa.int32()),
        "x": column(real),
        "y": column(lambda: rng.gauss(0, 20)),
        "at": column(lambda: dt.datetime(2020, 1, 1) + dt.timedelta(0, rng.randrange(10**6))),
    }
    return Oracle(t=pa.table(table))


SCALARS = {
    "digests": "md5(long), sha1(long), sha256(long), md5(s), sha256(encode(s)),"
    " md5_number_lower(s), md5_number_upper(s)",
    "encodings": "hex(s), bin(s), hex(i), bin(n), to_base(abs(i), k % 35 + 2, k),"
    " base64(encode(s)),"
    " from_base64(base64(encode(s))), unhex('a' || hex(s)), unbin(bin(i)), url_encode(s),"
    " url_decode(url_encode(s) || '%2+%zz'), regexp_escape(s), decode(encode(s))",
    "binary": r"encode(s) || '\x00\xFF'::blob, repeat(encode(s), n), encode(s)[n:-2]",
    "distances": "levenshtein(s, t), damerau_levenshtein(s, t), damerau_levenshtein(long,"
    " reverse(long)), jaccard(t, s || 'a'), hamming(t, reverse(t)), jaro_similarity(s, t),"
    " jaro_winkler_similarity(t || s, s || t), jaro_winkler_similarity(long, reverse(long), 0.9)",
    "unicode": "chr(k * k * k + 1 & 53247), chr(k + 129000), translate(s, 'aé🦆a', '漢x'),"
    " translate(s, t, 'xy'), nfc_normalize(u),"
    " strip_accents(replace(s, chr(0), ''))",
    "graphemes": "length_grapheme(u || 'é'), reverse(u || 'é'), left_grapheme(u, n),"
    " right_grapheme(u, n),"
    " substring_grapheme(u, abs(n) + 1, 2)",
    "splicing": "overlay(s placing t from n), overlay(s, t, k % 5, n), concat_ws(t, s, n, u),"
    " concat_ws('-', [s, t], u), regexp_extract(s, '(a+)(b)', ['p', 'q']),"
    " regexp_extract_all(long, 'a*'), regexp_extract_all(long, '(a)?b?', 1)",
    "paths": "parse_path(s), parse_dirname(s), parse_dirpath(s), parse_filename(s),"
    " parse_filename(s, true, 'forward_slash')",
    "printf": "printf('%d|%5d|%-5d|%+05d|%x|%#o|%.3d|%,d|%*d', i, n, n, n, i, k + 1, n, i, k, n),"
    " printf('%5s|%-5s|%.2s|%%|%s', t, t, t, n > 0), printf('%2$s %1$d', n, \"at\")",
    "floats": "printf('%f', x), printf('%.0f|%,.2f|%+012.3f', x, x, y), printf('%e|%.0e', x, x),"
    " printf('%g|%.3G', x, x), printf('%.*f', k % 15, y), format('{}', x)",
    "format": "format('{:>7}|{:*^7}|{:7}|{{}}', t, t, t), format('{:,}|{:#x}|{:=+8}', i, i, n),"
    " format('{1:.2f} {0:b}', k, y), format(case when n > 3 then '{}' else '<{:3}>' end, k)",
    "sizes": "format_bytes(i), formatReadableDecimalSize(i), bar(y, -20, 30, k + 1.5)",
    "numbers": "gcd(i, n * 360), lcm(n, k), binom(k, abs(n)), factorial(k % 34), bit_count(i),"
    " bit_count(n), gamma(y), lgamma(y * 50), gamma(n), lgamma(n), nextafter(y, n), fmod(y, 3),"
    " fdiv(y, n), round(y, n), round(k * 7, n)",
}
AGGREGATES = {
    "regression": "regr_r2(y, n), regr_sxx(y, n), regr_syy(y, n), regr_sxy(y, n), sem(y)",
    "bits": "bit_and(n), bit_or(n), bit_xor(n), bit_xor(distinct n)",
    "sums": "fsum(y), favg(y), wavg(y, abs(n) + 1)",
    "counts": "entropy(n), entropy(t), histogram(n), histogram(t), histogram(y, [5, -5]),"
    " histogram(n, [0, 7]), histogram_exact(t, ['a', 'b'])",
    "order": 'mad(y), mad(n), mad("at"), arg_max(t, y, 2), arg_min(n, y, 3),'
    " quantile_disc(n, -0.3), quantile_cont(y, [-0.3, -0.6]), reservoir_quantile(n, 0.4)",
}


@pytest.mark.parametrize("family", SCALARS)
def test_scalars(oracle, family):
    query = f"select {SCALARS[family]} from t"
    found, expected = (zip(*run(query), strict=True) for run in (oracle.found, oracle.expected))
    for number, pair in enumerate(zip(found, expected, strict=True)):
        rows = enumerate(zip(*pair, strict=True))
        wrong = [(row, a, b) for row, (a, b) in rows if not same_rows([a], [b], True)]
        assert wrong == [], f"column {number}"


@pytest.mark.parametrize("family", AGGREGATES)
def test_aggregates(oracle, family):
    oracle.check(f"select k, {AGGREGATES[family]} from t group by k", optimise=[True])
    oracle.check(f"select {AGGREGATES[family]} from t where k > 99", optimise=[True])


def test_orders_of_aggregates(oracle):
    oracle.check(
        "select percentile_disc([0, 0.3, 1]) within group (order by n desc),"
        " percentile_cont(0.2) within group (order by y desc), "
        "quantile_disc(n, 0.8 order by n desc) from t group by k"
    )
    oracle.check("select list(n order by y, i, n) over (partition by k) from t")
    oracle.check("select mad(n) over w, bit_or(n) over w from t window w as (order by k)")
    assert run("approx_top_k(x, 2) from unnest([1, 3, 3, null, null, null, 2, 2, 2]) t(x)") == [
        2,
        3,
    ]


def run(items):
    return tb.sql(f"select {items}").collect().item()


def test_floats_are_rounded_as_python_rounds_them(oracle):
    values = [x for x in oracle.frames["t"]["x"].to_list() if x is not None]
    values += [1.7e308, math.inf, -math.inf, math.nan]
    for field in "%.25f", "%.30e", "%#.4g", "%#.0f", "%.0g", "%E":
        written = tb.sql(
            "select printf(?, x) from t", {"t": tb.Frame({"x": values})}, params=[field]
        )
        assert written.collect().rows() == [(field % x,) for x in values]


def test_methods_agree_with_polars(oracle):
    ours = oracle.frames["t"]
    theirs = pl.from_arrow(pa.table(ours))

    def by_row(c):
        codes = [c("s").str.encode(name) for name in ("hex", "base64")]
        yield from (*codes, codes[0].str.decode("hex"), codes[1].str.decode("base64"))
        yield c("long").str.slice(0, 7).str.decode("hex", strict=False)
        yield from (c("u").str.normalize(form) for form in ("NFC", "NFD", "NFKC", "NFKD"))
        yield from (c("s").str.escape_regex(), c("n").bitwise_count_ones())
        yield from (c("n").bitwise_count_zeros(), (c("n") > 0).bitwise_count_ones())

    def by_group(c):
        yield from (c("n").bitwise_and(), c("n").bitwise_or(), c("n").bitwise_xor())
        yield from ((c("n") > -3).bitwise_and(), c("y").abs().entropy(2))

    for a, b in zip(by_row(tb.col), by_row(pl.col), strict=True):
        assert ours.select(a).rows() == theirs.select(b).rows(), b
    for a, b in zip(by_group(tb.col), by_group(pl.col), strict=True):
        key = [m.col("k").fill_null(0) % 3 for m in (tb, pl)]
        assert same_rows(ours.group_by(key[0]).agg(a).rows(), theirs.group_by(key[1]).agg(b).rows())


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("printf('%d', 'a')", "%d in the format '%d' cannot write a value of type string"),
        ("printf('%d', 1.5)", "cannot write a value of type float64"),
        ("format('{} {}', 1)", "has no value"),
        ("format('a{', 1)", "bad field at 2"),
        ("printf('%*d', -2, 1)", "cannot be -2"),
        ("unhex('xy')", "'xy' is not valid hex"),
        ("from_base64('YQ=a')", "not valid base64"),
        ("url_decode('%ff')", "UTF-8"),
        ("chr(55296)", "no character has the code point 55296"),
        ("hamming('a', 'ab')", "of one length"),
        ("levenshtein(repeat('a', 70000), repeat('b', 70000))", "multiply to at most"),
        ("lcm(4200000000000000000, 5700000000000000000)", "fits in int64"),
        ("factorial(-1)", "0 to 33"),
        ("to_base(-1, 2)", "no negative number"),
        ("if(x < 2, 1, error('bad ' || x)) from range(4) t(x)", "bad 2"),
        ("assert_true(x < 2, 'small') from range(4) t(x)", "Assertion: small"),
        ("rank(order by x) over (rows 1 preceding) from range(4) t(x)", "whole partition"),
        ("1 from range(2) a left join range(2) b on random() < 0.5", "a random value in the ON"),
        (
            "* from (with recursive r(x) as (select 0e0 union select random() from r) from r)",
            "recursive CTE",
        ),
    ],
)
def test_refusals(items, message):
    with pytest.raises((tb.SchemaError, tb.ComputeError, tb.LimitError), match=message):
        tb.sql(f"select {items}").collect()


def test_an_error_is_raised_only_by_a_row_that_takes_its_branch():
    assert run("sum(if(x < 9, x, error('never'))) from range(4) t(x)") == 6


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize(
    ("query", "least", "most"),
    [
        ("select count(distinct random()) from t", 400, 400),
        ("select count(*) from t where random() = random()", 0, 0),
        ("select count(*) from t where random() between 0.4 and 0.6", 50, 110),
        ("select max(r) from (select random() r from t) where r < 0.1", 0.05, 0.1),
        ("select max(r) from (select random() r from t where r < 0.1)", 0.05, 0.1),
        (
            "with u as (select random() r from t) select count(*) from u join u v using (r)",
            400,
            400,
        ),
        ("select count(distinct x) from t, range(50) where random() < 0.2", 399, 400),
        ("select count(distinct x) from t join range(50) on random() < 0.2", 399, 400),
        ("select count(distinct r) from (select unnest(range(400)), random() r)", 400, 400),
        ("select count(distinct r) from (select random() r from t group by x % 7)", 7, 7),
        ("select count(*) from (select random() < 0.5 b from t group by b)", 2, 2),
        ("select count(distinct (select random())) from t", 1, 1),
        ("select count(distinct (select random() where x >= 0)) from t", 400, 400),
        ("select count(*) from t where (random() * 2)::int in (select 1)", 160, 240),
        ("select sum(x) from (from t order by random() limit 100)", 15000, 25000),
        ("select count(distinct uuid()) from t", 400, 400),
    ],
)
def test_each_call_of_random_is_drawn_once_for_each_row(query, least, most, optimise, seeded):
    table = tb.Frame({"x": range(400)})
    assert least <= tb.sql(query, {"t": table}).collect(optimize=optimise).item() <= most


@pytest.fixture
def seeded(monkeypatch):
    monkeypatch.setattr(utilities, "_seeded", [])
    run("setseed(0.5)")


def test_a_seed_repeats_the_statements_after_it(seeded):
    first, second = run("random()"), run("uuid()")
    assert str(uuid.UUID(second, version=4)) == second and run("random()") != first
    run("setseed(0.5)")
    assert (run("random()"), run("uuid()")) == (first, second)
