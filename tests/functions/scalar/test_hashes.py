"""`hash` and `minhash` give, for ever, the values that the manual specifies."""

import datetime as dt
import math
import struct
from decimal import Decimal
from functools import reduce
from operator import xor

import numpy as np
import pytest

import tabular as tb
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.functions.scalar.hashes import hash_rows


def hashes(values, dtype=None, seed=0):
    return tb.Series("x", values, dtype).hash(seed).to_list()


def xxh64(data, seed=0):
    return hashes([data], tb.binary, seed)[0]


def of_words(*words, seed=0):
    return xxh64(b"".join((word % 2**64).to_bytes(8, "little") for word in words), seed)


def test_text_has_the_published_values_of_xxh64():
    texts = ["", "a", "abc", "Nobody inspects the spammish repetition"]
    known = [0xEF46DB3751D8E999, 0xD24EC4F1A98C6E5B, 0x44BC2CF5AD770999, 0xFBCEA83C8A378BF1]
    assert hashes(texts) == known
    assert hashes(["xxhash"], seed=20141025) == [0xB559B98D844E0635]
    every_length = [bytes(k * 7 % 251 for k in range(size)) for size in range(300)]
    # From the reference library.
    assert reduce(xor, hashes(every_length, seed=9)) == 0x2F3914D81B4FAA75
    rows = from_python([*texts, None] * 3)
    assert to_python(hash_rows(encode(rows), seed=0)) == [*known, xxh64(b"\xff")] * 3


@pytest.mark.parametrize(
    "dtype", [tb.int8, tb.int64, tb.bfloat16, tb.float64, tb.Decimal(5, 0), tb.Decimal(30, 4)]
)
def test_a_whole_number_hashes_as_its_64_bits(dtype):
    found = tb.Series("x", [0, -3, 100, None]).cast(dtype).hash(7).to_list()
    assert found == [*(of_words(x, seed=7) for x in (0, -3, 100)), xxh64(b"\xff", 7)]


def test_other_numbers():
    assert hashes([True, False]) == hashes([1.0, -0.0]) == [of_words(1), of_words(0)]
    assert hashes([2**63], tb.uint64) == hashes([2.0**63]) == hashes([Decimal(2**63)])
    assert hashes([math.nan, -math.nan]) == [of_words(0x7FF8 << 48)] * 2
    for x in 0.5, 2.0**64, -math.inf:
        assert hashes([x]) == hashes([x], tb.float32) == [xxh64(struct.pack("<d", x))]
    assert hashes([Decimal("-10.500"), Decimal("0.001")]) == [xxh64(b"-10.5"), xxh64(b"0.001")]


def test_times_hash_as_seconds_and_nanoseconds():
    moment = dt.datetime(1969, 12, 31, 23, 59, 58, 250_000)
    for unit in "ms", "ns":
        assert hashes([moment], tb.Timestamp(unit)) == [of_words(-2, 250_000_000)]
    assert hashes([dt.date(1970, 1, 2)]) == hashes([dt.timedelta(1)]) == [of_words(86_400, 0)]
    assert hashes([dt.time(0, 1)]) == [of_words(60, 0)]


def test_nested_values_hash_their_parts_hashes():
    one, two, null, a = of_words(1), of_words(2), xxh64(b"\xff"), xxh64(b"a")
    lists = tb.Series("x", [[2], [1, 2], [], None, [None]])[1:]
    assert lists.hash().to_list() == [of_words(one, two), xxh64(b""), null, of_words(null)]
    assert hashes(np.array([[1.0, 2.0]])) == hashes([1 + 2j]) == [of_words(one, two)]
    assert hashes([{"p": "a", "q": 1}, None]) == [of_words(a, one), null]
    row = tb.sql(
        "select hash('a', 1), hash(map {'a': 1}), hash(null), hash(1, seed := 7)"
    ).collect()
    assert row.row(0) == (of_words(a, one), of_words(of_words(a, one)), null, of_words(1, seed=7))


@pytest.mark.parametrize(
    ("text", "grams"),
    [("naïve", ["naï", "aïv", "ïve"]), ("é", ["é"]), ("a" * 70 + "b", ["aaa", "aab"]), ("", [""])],
)
def test_minhash_follows_its_definition(text, grams):
    words, shingles = hashes(range(19), seed=5), hashes(grams, seed=5)
    expected = [min(((w | 1) * x + (w >> 32)) % 2**32 for x in shingles) for w in words]
    found = tb.Series("s", [text, None]).str.minhash(19, ngram=3, seed=5).to_list()
    assert list(found[0]) == expected and found[1] is None


def test_minhash_has_the_same_defaults_in_sql():
    found = tb.sql("select minhash('a longer text', 4)").collect().item()
    assert list(found) == list(tb.Series("s", ["a longer text"]).str.minhash(4).to_list()[0])


def test_minhash_estimates_the_jaccard_similarity():
    letters = "".join(map(chr, range(0x400, 0x400 + 300)))
    a, b = tb.Series("s", [letters[:200], letters[100:]]).str.minhash(2000, ngram=1).to_numpy()
    assert (a == b).mean() == pytest.approx(1 / 3, abs=0.04)


def test_bad_settings_are_refused():
    texts = tb.Series("s", ["a"])
    for call in lambda: texts.hash(2**64), lambda: texts.str.minhash(0), lambda: texts.hash(-1):
        with pytest.raises(tb.SchemaError):
            call()
