"""The `str.` functions. Importing this registers them."""

from tabular.functions.strings import building, integers, like, searching, slicing  # noqa: F401
