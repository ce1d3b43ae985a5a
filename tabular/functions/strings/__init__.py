"""The `str.` functions. Importing this registers them."""

from tabular.functions.strings import building, like, slicing  # noqa: F401
