"""`tabular plot`."""

from pathlib import Path

import pytest


def test_a_file_is_drawn_against_its_time_with_its_units(run):
    Path("log.csv").write_text("day,rain\n,mm\n2024-01-01,1.5\n2024-01-02,\n2024-01-09,4\n")
    lines = run("plot", "log.csv", "--skip-rows-after-header", "1").out.splitlines()
    assert (lines[0], lines[-1].strip()) == ("rain (mm)", "day") and "2024-01-04" in lines[-2]
    assert "\x1b" not in "".join(lines)


def test_a_query_is_drawn_or_saved(run):
    query = "select carrier, count(*) n from 'flights.parquet' group by all order by n desc"
    bars = "plot", query, "--kind", "bar", "-x", "carrier", "-y", "n"
    assert run(*bars).out.splitlines()[2].startswith("EK  95┤█")
    assert run(*bars, "-o", "bars.png").out == ""
    assert Path("bars.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("flights.parquet -y dealy", 2, "did you mean 'delay'"),
        ("flights.parquet --bins 3", 2, "line takes no --bins"),
        ("flights.parquet --kind hist -x fare -y delay", 2, "hist takes no -y"),
        ("flights.parquet --kind image -y fare", 2, "tensor column"),
        ("flights.parquet -o flights.parquet", 2, "png, svg"),
        ("flights.parquet -y delay --color fare", 1, "20 series"),
        ("select(1) --sep ;", 2, "options are for a FILE"),
        ("missing.csv", 1, "no such file"),
    ],
)
def test_mistakes(run, arguments, code, message):
    assert message in run("plot", *arguments.split(), code=code).err
