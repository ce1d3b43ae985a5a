import math
import random
import struct
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

from tabular.jit import i64, kernel, u64
from tabular.text.parsing import number_lexer


def span(text):
    return np.frombuffer(text.encode(), np.uint8), 0, len(text.encode())


def float_texts(kind, bits):
    """Random floats, the halfway points above them, and numbers a hair to each side of those."""
    rng = random.Random(0)
    top = int(np.array(np.finfo(kind).max).view(bits))
    patterns = [0, 1, 2, top - 1] + [rng.randrange(top) for _ in range(600)]
    patterns += [rng.randrange(1 << np.finfo(kind).nmant + 1) for _ in range(100)]
    patterns += [int(np.array(kind(2 ** rng.uniform(0, 70))).view(bits)) for _ in range(600)]
    with localcontext(prec=2000):
        for pattern in patterns:
            low, high = (
                Decimal(float(x)) for x in np.array([pattern, pattern + 1], bits).view(kind)
            )
            tie = (low + high) / 2
            yield from (repr(float(low)), str(tie), f"{tie:f}", f"-{tie:.18e}", f"{tie:.25e}")
            yield from (str(tie * (1 + side * Decimal("1e-900"))) for side in (-1, 1))
    for _ in range(3000):
        yield f"{rng.randrange(10 ** rng.randrange(1, 25))}e{rng.randrange(-350, 320)}"


def test_float64_is_correctly_rounded():
    edges = ["1e999", "-1e-999", "0e999999999999999999999", "1.", ".5", "+1E+2", "-0", "-Infinity"]
    edges += ["1.7976931348623158079372897140530342e308", "0." + "0" * 5000 + "1e5001", "INF"]
    for text in [*edges, *float_texts(np.float64, np.uint64)]:
        ok, value = number_lexer.parse_float64(*span(text))
        assert ok and struct.pack("d", value) == struct.pack("d", float(text)), text
    assert math.isnan(number_lexer.parse_float64(*span("NaN"))[1])
    assert number_lexer.parse_float64(*span("1,5"), ord(",")) == (True, 1.5)


def test_float32_rounds_once():
    for text in float_texts(np.float32, np.uint32):
        ok, value = number_lexer.parse_float32(*span(text))
        if abs(Fraction(text)) >= 2**128 - 2**103:  # half a step past the largest
            assert ok and value == math.copysign(math.inf, float(text)), text
        else:
            near = np.float32(float(text))
            candidates = [near, *np.nextafter(near, np.float32([-np.inf, np.inf]))]
            exact = Fraction(text)
            best = min(
                candidates, key=lambda x: (abs(Fraction(float(x)) - exact), x.view("u4") & 1)
            )
            assert ok and value == best, text


@pytest.mark.parametrize(
    "text",
    ["", "-", ".", "e5", "1e", "1e+", "1.2.3", " 1", "1 ", "0x10", "1_0", "in", "nano", "--1"],
)
def test_other_text_is_no_number(text):
    for parse in (number_lexer.parse_float64, number_lexer.parse_int64):
        assert not parse(*span(text))[0]


def test_integers_notice_overflow():
    for edge in (0, 2**63, -(2**63), 2**64, 10**19, 10**20, 2**65):
        for value in range(edge - 2, edge + 3):
            ok, found = number_lexer.parse_int64(*span(str(value)))
            assert ok == (-(2**63) <= value < 2**63) and (not ok or found == value)
            ok, negative, size = number_lexer.parse_magnitude(*span(f"{value:+030}"))
            assert ok == (abs(value) < 2**64)
            assert not ok or (negative, size) == (value < 0, abs(value))


@kernel
def decimal_words(data, start, stop, precision, scale):
    ok, value = number_lexer.parse_decimal(data, start, stop, precision, scale)
    return ok, i64(value >> 64), u64(value)


def test_decimals_are_exact_or_refused():
    rng = random.Random(1)
    for _ in range(4000):
        whole, part = (str(rng.randrange(10 ** rng.randrange(25))) for _ in range(2))
        text = rng.choice(["", "-", "00"]) + whole + rng.choice(["", f".{part}", f".{part}000"])
        text += rng.choice(["", "", f"e{rng.randrange(-30, 45)}"])
        precision, scale = rng.choice([38, rng.randrange(1, 39)]), rng.randrange(25)
        exact = Fraction(text) * 10**scale
        ok, high, low = decimal_words(*span(text), precision, scale)
        assert ok == (exact.denominator == 1 and abs(exact) < 10**precision), text
        assert not ok or (high << 64) + low == exact


def test_booleans_and_trimming():
    assert number_lexer.parse_bool(*span("TRUE")) == (True, True)
    assert number_lexer.parse_bool(*span("False")) == (True, False)
    assert not any(
        number_lexer.parse_bool(*span(text))[0] for text in ["", "t", "1", "falsy", "tree"]
    )
    assert number_lexer.trim(*span(" \t1 2 ")) == (2, 5)
