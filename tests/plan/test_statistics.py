import datetime as dt

import pytest

import tabular as tb
from tabular import col
from tabular.formats.protocol import Statistics, Table
from tabular.plan import nodes
from tabular.plan.statistics import value_facts

FRAME = tb.Frame(
    {
        "k": [3, 4, 4, 9],
        "x": [7, None, -2, 7],
        "day": [dt.date(1992, 1, 10), dt.date(1995, 6, 1), dt.date(1998, 12, 1), None],
    }
).lazy()


def facts_of(query, name):
    return value_facts(query._plan, query._plan.ref(name))


def test_a_column_passes_through_filters_and_renaming():
    facts = facts_of(FRAME.filter(col("x") > 0).select(j=col("k")), "j")
    assert (facts.rows, facts.lowest, facts.highest, facts.distinct) == (4, 3, 9, 3)
    assert facts.is_clustered and not facts.nullable
    assert facts.ordinal_range == (2**63 + 3, 2**63 + 9)


@pytest.mark.parametrize(
    ("term", "bounds"),
    [
        (col("x") - 1, (-3, 6)),
        (col("x") * -2, (-14, 4)),
        (col("k") % 4, (0, 3)),
        (col("k") // 2, (1, 4)),
        (col("day").dt.year(), (1992, 1998)),
        (col("day").dt.month(), (1, 12)),
        (col("k") * 2**62, (None, None)),
        (col("k") + col("x"), (None, None)),
    ],
)
def test_bounds_of_derived_terms(term, bounds):
    facts = facts_of(FRAME.select(y=term), "y")
    assert (facts.lowest, facts.highest) == bounds


def test_an_outer_join_adds_nulls_and_loses_the_order_of_its_right_side():
    facts = facts_of(FRAME.select("x").join(FRAME.select("x", "k"), on="x", how="left"), "k")
    assert facts.nullable and not facts.is_clustered


def test_a_union_spans_its_parts():
    facts = facts_of(tb.concat([FRAME, FRAME.with_columns(k=col("k") + 10)]), "k")
    assert (facts.rows, facts.lowest, facts.highest, facts.is_clustered) == (8, 3, 19, False)


@pytest.mark.parametrize(("bounds", "distinct"), [((5, 14), 10), ((14, 5), 50), ((5, None), 50)])
def test_a_scan_reads_the_statistics_of_its_table(bounds, distinct):
    class Described(Table):
        schema = FRAME.schema
        morsels = None

        def statistics(self, name):
            return Statistics(tb.int64, 100, 25, *bounds, distinct=50)

    scan = nodes.Scan(Described())
    facts = value_facts(scan, scan.ref("k"))
    assert (facts.distinct, facts.null_share, facts.nullable) == (distinct, 0.25, True)
    assert (facts.ordinal_range is None) == (distinct == 50)
