"""Seeded random files, read in chunks so small that a seam falls everywhere."""

import csv
import io
import random
import warnings

import pytest

import tabular as tb
from tabular.devices.pool import using_threads

BITS = ["a", "bc", "é", "😀", " ", ",", ";", '"', '""', "\n", "\r\n", "\r", "1", "word " * 30]
CELLS = ["", "1", "-7", "007", "1.5", "1.234", '"1,234"', '"0,5"', "1e5", "NaN", "NA", "x",
         "true", "2024-01-02", "3/4/2024", "13/4/2024", "2024-01-02 03:04", "10:00", str(2**63),
         str(2**53 + 1), '"a\nb"', "é", '""', " "]  # fmt: skip


def random_text(rng, separator):
    """A file that Python's csv module reads as we do, and its width."""
    width, ending = rng.randint(2, 5), rng.choice(["\n", "\r\n", "\r"])
    bits, oddness = rng.sample(BITS, rng.randint(2, 8)), rng.choice([0, 0, 0.02, 0.2])

    def cell():
        text = "".join(rng.choices(bits, k=rng.randrange(5)))
        if rng.random() < oddness:
            return 'pipe 2" wide'
        if set(text) & {separator, '"', "\n", "\r"} or rng.random() < 0.1:
            return '"' + text.replace('"', '""') + '"'
        return text

    def row():
        count = rng.randint(0, width) if rng.random() < oddness else width
        return separator.join(["k", *(cell() for _ in range(count - 1))][:count])

    lines = [
        separator.join(f"c{k}" for k in range(width)),
        *(row() for _ in range(rng.randrange(60))),
    ]
    return ending.join(lines) + rng.choice(["", ending]), width


@pytest.mark.parametrize("seed", range(64))
@pytest.mark.filterwarnings("ignore:.*kept as a row")
def test_cells_agree_with_pythons_csv_module(read, shrink, seed):
    rng = random.Random(seed)
    text, width = random_text(rng, separator := rng.choice(",;\t"))
    header, *rows = filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=separator))
    shrink(rng.choice([3, 17, 64, 200, 1000]), masks=seed % 4 > 0)
    schema = dict.fromkeys(header, "string")
    with using_threads(rng.randint(1, 4)):
        columns = read(text, sep=separator, schema=schema).to_dict().values()
    found = [[cell or "" for cell in row] for row in zip(*columns, strict=True)]
    assert found == [row + [""] * (width - len(row)) for row in rows]


def outcome(action):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            frame = action()
        except tb.FormatError as error:
            return None, str(error)
    return frame.schema, repr(frame.to_dict())


def assert_chunks_change_nothing(path, shrink, monkeypatch, rng, **settings):
    whole = outcome(lambda: tb.read_csv(path, **settings))
    shrink(rng.choice([16, 50, 150]))
    assert outcome(lambda: tb.read_csv(path, **settings)) == whole, path.read_bytes()
    lazily = outcome(lambda: tb.scan(path, format="csv", **settings).collect())
    assert lazily == whole, path.read_bytes()
    monkeypatch.undo()
    return whole[0] is not None


@pytest.mark.parametrize("seed", range(5))
def test_a_guess_ends_as_a_full_pass_does(csv_file, shrink, monkeypatch, seed):
    rng = random.Random(seed)
    for _ in range(10):
        pools = [rng.sample(CELLS, 3) for _ in range(4)]
        rows = (",".join(rng.choices(pool, [60, 2, 1])[0] for pool in pools) for _ in range(50))
        text = "a,b,c,d\n" + "\n".join(rows)
        assert assert_chunks_change_nothing(csv_file(text), shrink, monkeypatch, rng, sep=",")


@pytest.mark.parametrize("seed", range(5))
def test_a_mutated_file_gives_a_frame_or_our_error(csv_file, shrink, monkeypatch, seed):
    rng, frames = random.Random(seed), 0
    for _ in range(25):
        pools = [rng.sample(CELLS, 2) for _ in range(rng.randint(1, 4))]
        rows = (",".join(map(rng.choice, pools)) for _ in range(rng.randrange(30)))
        raw = bytearray("\n".join([",".join("abcd"[: len(pools)]), *rows]).encode())
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(raw) + 1)
            raw[at : at + rng.randrange(3)] = rng.choices(
                b"\",;\t\r\n\0\xff\xc3 #'\\-.e9", k=rng.randrange(4)
            )
        on_error = rng.choice(["raise", "skip"])
        frames += assert_chunks_change_nothing(
            csv_file(bytes(raw)), shrink, monkeypatch, rng, on_error=on_error
        )
    assert 10 < frames < 25


@pytest.mark.parametrize("escape", ['"', "\\"])
@pytest.mark.parametrize("masks", [False, True])
def test_escapes_fall_at_every_place_in_long_cells(read, shrink, escape, masks):
    rng = random.Random(0)
    cells = ["x" * size + '"' * count + "é" for size in range(55, 70) for count in (1, 2, 70)]
    cells += ["".join(rng.choices('"é\\a', k=size)) + '",' for size in range(150)]
    escaped = (cell.replace("\\", "\\" * (1 + (escape == "\\"))) for cell in cells)
    rows = ('"{}",1'.format(cell.replace('"', escape + '"')) for cell in escaped)
    shrink(5000, masks)
    assert read("\n".join(["s,n", *rows])).to_dict()["s"] == cells


@pytest.mark.parametrize("rows", [0, 1, 5, 30])
def test_a_limit_has_the_types_of_the_whole_file(csv_file, rows):
    long, short = [f"{k},{'x' * 900}" for k in range(3)], [f"{k},y" for k in range(3, 900)]
    path = csv_file("\n".join(["n,s", *long, *short, "0.5,z"]))
    first = tb.scan(path).head(rows).collect()
    assert (first.schema["n"], first.to_dict()["n"]) == (tb.float64, list(range(rows)))
