"""The `dt.` functions. Importing this registers them."""

from tabular.functions.temporal import arithmetic, parts, shifting  # noqa: F401
