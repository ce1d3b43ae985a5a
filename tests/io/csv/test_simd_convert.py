"""The vector paths of large files must take and refuse just what the plain ones do."""

import datetime as dt
import random
import warnings

import pytest

import tabular as tb
from tests.thresholds import set_thresholds


def integer(rng):
    return str(rng.randrange(-(10 ** rng.randrange(10)), 10 ** rng.randrange(10)))


def fraction(rng):
    return f"{rng.uniform(-1, 1) * 10 ** rng.randrange(10):.{rng.randrange(10)}f}"


def date(rng):
    return str(dt.date(1650, 1, 1) + dt.timedelta(rng.randrange(220_000)))


def timestamp(rng):
    clock = dt.time(
        rng.randrange(24), rng.randrange(60), rng.randrange(60), rng.randrange(1, 10**6)
    )
    return (
        date(rng)
        + rng.choice("T ")
        + str(clock)[: rng.choice([8, 10, 12, 15])]
        + rng.choice(["", "Z"])
    )


def mutated(rng, cell):
    at = rng.randrange(len(cell) + 1)
    return cell[:at] + rng.choice(["", *"0123456789-+.:/ TZeé"]) + cell[at + rng.randrange(2) :]


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(
    ("kind", "make"),
    [("int64", integer), ("float64", fraction), ("date", date), ("timestamp[us]", timestamp)],
)
def test_block_parsers_change_nothing(csv_file, kind, make):
    rng = random.Random(0)
    cells = [make(rng) if k % 3 else mutated(rng, make(rng)) for k in range(3000)]
    declared = csv_file("x\n" + "\n".join(cells))
    # A column each, as one odd cell settles a column's type.
    rows = [[f"c{k}" for k in range(300)], [make(random.Random(1))] * 300, cells[:900:3]]
    inferred = csv_file("\n".join(map(",".join, rows)))
    results = []
    for least in (0, 1 << 30):
        set_thresholds(csv_least_simd_convert_bytes=least)
        frame = tb.read(declared, schema={"x": kind}, on_error="skip", decimal=".", dayfirst=True)
        assert 2000 <= len(frame) < 3000
        with warnings.catch_warnings(action="ignore"):
            results.append(repr([frame.to_dict(), tb.read(inferred, header=True).to_dict()]))
    assert results[0] == results[1]
