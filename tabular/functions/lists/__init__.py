"""The `list.` functions, which also take maps and tensor cells. Importing this registers them."""

from tabular.functions.lists import building, picking, reducing  # noqa: F401
