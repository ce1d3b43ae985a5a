"""The `verbs` cases inside lists, structs and JSON."""

import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_in_order
from tests.benchmarks.harness import Case


def expressions(m):
    e, items, text = m.element(), m.col("items"), m.col("json").str
    whole, real, string = (tb.int64, tb.float64, tb.string) if m is tb else (int, float, str)
    record = m.Struct({"id": whole, "y": real, "name": string, "items": m.List(whole)})
    return {
        "list.eval": items.list.eval(e * 2 + 1),
        "list.eval, centred": items.list.eval(e - e.mean()),
        "list.eval, rank": items.list.eval(e.rank()),
        "list.eval, cum_sum": items.list.eval(e.cum_sum()),
        "list.filter": items.list.filter(e > 500),
        "list + list": items + items,
        "list * column": items * m.col("k"),
        "list.set_union": items.list.set_union("others").list.len(),
        "list.set_intersection": items.list.set_intersection("others").list.len(),
        "concat_list": m.concat_list("k", "id", "i"),
        "int_ranges": m.int_ranges(m.col("k") % 8),
        "list.gather": items.list.gather([0, -1], null_on_oob=True),
        "list.shift": items.list.shift(1),
        "list.diff": items.list.diff(),
        "list.arg_max": items.list.arg_max(),
        "list.std": items.list.std(),
        "list.median": items.list.median(),
        "list.count_matches": items.list.count_matches(7),
        "list.any": items.list.eval(e > 900).list.any(),
        "list.to_struct": items.list.head(2).list.to_struct(["a", "b"]),
        "struct.with_fields": m.struct("k", "x").struct.with_fields(z=m.field("k") * m.field("x")),
        "str.json_decode": text.json_decode(record),
        "str.json_path_match": text.json_path_match("$.name"),
        "str.extract_groups": m.col("url").str.extract_groups(r"//([^.]+)\.([a-z]+)/"),
    }


def cases(theirs):
    theirs = theirs.with_columns(
        others=pl.col("items").reverse(),
        json=pl.struct("id", "y", "name", "items").struct.json_encode(),
    )
    ours = tb.from_arrow(theirs.to_arrow(compat_level=pl.CompatLevel.oldest()))
    for (name, mine), peer in zip(expressions(tb).items(), expressions(pl).values(), strict=True):
        polars = {"polars": lambda peer=peer: theirs.select(peer)}
        yield Case(name, lambda mine=mine: ours.select(mine), polars, same_in_order)
