"""The functions of text that need Unicode's tables or a regular expression, which Arrow has."""

from __future__ import annotations

from typing import Any

from tabular.column import Column


def compute(name: str, text: Column, **options: Any) -> Any:
    """One of `pyarrow.compute`, as an Arrow array."""
    import pyarrow.compute as pc

    from tabular.column.arrow import to_arrow

    return getattr(pc, name)(to_arrow(text), **options)


def computed(name: str, text: Column, **options: Any) -> Column:
    """One of `pyarrow.compute`, as a column."""
    from tabular.column.arrow import from_arrow

    return from_arrow(compute(name, text, **options))
