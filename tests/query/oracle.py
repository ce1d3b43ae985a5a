"""Runs a query here and in DuckDB, and compares the rows."""

import decimal
import math

import duckdb
import pyarrow as pa

import tabular as tb


class Oracle:
    """The same tables, given as Arrow, in both engines."""

    def __init__(self, **tables):
        self.frames = {name: tb.from_arrow(table) for name, table in tables.items()}
        self.duckdb = duckdb.connect(config={"threads": 1})
        for name, table in tables.items():
            self.duckdb.from_arrow(table).create(name)

    def expected(self, query):
        return rows_of(self.duckdb.sql(query).to_arrow_table())

    def found(self, query, optimise=True, **options):
        return rows_of(pa.table(tb.sql(query, self.frames).collect(optimize=optimise, **options)))

    def check(self, query, in_order=False, optimise=(True, False), **options):
        expected = self.expected(query)
        for setting in optimise:
            found = self.found(query, setting, **options)
            assert same_rows(found, expected, in_order), (
                f"{query}\n{setting=}\n   found {found[:20]}\nexpected {expected[:20]}"
            )


def rows_of(table):
    return list(zip(*(map(_plain, column.to_pylist()) for column in table.columns), strict=True))


def _plain(value):
    if isinstance(value, pa.MonthDayNano):
        nanoseconds = (value.months * 30 + value.days) * 86400 * 10**9 + value.nanoseconds
        return pa.scalar(nanoseconds // 1000, pa.duration("us")).as_py()
    if isinstance(value, list | dict):
        return tuple(map(_plain, value.values() if isinstance(value, dict) else value))
    return value


def same_rows(found, expected, in_order=False):
    if not in_order:
        found, expected = (sorted(rows, key=_rank) for rows in (found, expected))
    return _same(tuple(found), tuple(expected))


def _is_number(value):
    return isinstance(value, int | float | decimal.Decimal)


def _rank(value):
    if isinstance(value, tuple):
        return 2, tuple(map(_rank, value))
    if _is_number(value) and value == value:
        return 0, float(f"{float(value):.8g}") if abs(value) > 1e-9 else 0
    return 1, str(value)


def _same(a, b):
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if _is_number(a) and _is_number(b) and float in (type(a), type(b)):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (a != a and b != b)
    return a == b and isinstance(a, bool) == isinstance(b, bool)
