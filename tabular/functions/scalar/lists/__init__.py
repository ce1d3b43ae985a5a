"""The `list.` functions, which also take maps and tensor cells. Importing this registers them.

A tensor cell counts as a list along its first axis.
"""

from tabular.functions.scalar.lists import (  # noqa: F401
    construction,
    higher_order,
    ordering,
    selection,
    totals,
)
from tabular.functions.scalar.lists.layout import filter_items, pack_lists, unpack_lists

__all__ = ["filter_items", "pack_lists", "unpack_lists"]
