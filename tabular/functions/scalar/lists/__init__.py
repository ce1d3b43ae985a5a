"""The `list.` functions, which also take maps and tensor cells. Importing this registers them."""

from tabular.functions.scalar.lists import (
    list_construction,  # noqa: F401
    list_lookup,  # noqa: F401
    list_reduction,  # noqa: F401
)
