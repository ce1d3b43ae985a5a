"""The fast parsers must change neither a cast's values nor which strings it refuses."""

import random

import pytest

import tabular as tb
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.functions.scalar.cast import cast
from tabular.text.parsing import fast_numbers
from tests.thresholds import set_thresholds

EDGES = [
    "",
    "-",
    ".",
    "-.",
    "-0",
    "-0.0",
    "1.",
    ".5",
    "1e",
    "1e-",
    "1e999",
    "1e-999",
    "1e39",
    "nan",
]
EDGES += [str(edge + k) for edge in (2**63, -(2**63), 2**64, 2**53, 128, -128) for k in (-1, 0, 1)]


def number(rng):
    def digits():
        return "".join(rng.choices("00123456789", k=rng.choice([0, 1, 2, 3, 7, 8, 9, 16, 17, 20])))

    text = rng.choice(["", "-"]) + digits() + rng.choice(["", "." + digits()])
    text += rng.choice(["", "", "", f"e{rng.randrange(-40, 40)}"])
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice([""] * 30 + list("-+./: eé")) + text[at:]


@pytest.mark.parametrize("kind", [tb.int64, tb.int8, tb.uint64, tb.float64, tb.float32])
def test_casts_agree_with_the_full_lexer(kind):
    set_thresholds(cast_least_simd_rows=0)
    rng = random.Random(0)
    texts = [rng.choice(EDGES) if k % 9 == 0 else number(rng) for k in range(2000)]
    together = to_python(cast(from_python(texts), kind, strict=False))
    # By itself, a string has no margins for the fast parsers to load.
    assert max(map(len, texts)) <= 2 * fast_numbers.MARGIN
    alone = [to_python(cast(from_python([text]), kind, strict=False))[0] for text in texts]
    assert list(zip(texts, map(repr, together), strict=True)) == list(
        zip(texts, map(repr, alone), strict=True)
    )
    assert 100 < together.count(None) < 1900
