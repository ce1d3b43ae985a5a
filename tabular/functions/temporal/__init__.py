"""The `dt.` functions. Importing this registers them."""

from tabular.functions.temporal import arithmetic, parts, reading, shifting, writing, zones  # noqa: F401
