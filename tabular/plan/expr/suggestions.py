"""Did-you-mean hints for a method that Polars or pandas has, and we spell another way."""

from __future__ import annotations

from tabular.errors import suggestion

_INSTEAD = {
    "write(path)": ("write_", "sink_", "to_csv", "to_parquet", "to_json", "to_hdf"),
    "group_by(...)": ("groupby",),
    "group_by(col(...).dt.truncate(...))": ("group_by_dynamic",),
    "tb.concat([...])": ("vstack", "hstack", "append", "extend"),
    "join(...)": ("merge",),
    "unpivot(...)": ("melt",),
    "the frame's sort(...), or implode().list.sort() in agg": ("sort", "sort_values"),
    "the frame's unique(...), or implode().list.unique() in agg": ("unique", "drop_duplicates"),
    "the frame's map_batches(...)": ("map_elements", "map_batches", "apply"),
}


def no_attribute(owner: object, name: str) -> AttributeError:
    instead = next((ours for ours, theirs in _INSTEAD.items() if name.startswith(theirs)), None)
    hint = f"; use {instead}" if instead else ""
    if not hint and not name.startswith("_"):
        nearest = suggestion(name, (each for each in dir(type(owner)) if not each.startswith("_")))
        hint = nearest if nearest.endswith("?") else ""
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}{hint}")
