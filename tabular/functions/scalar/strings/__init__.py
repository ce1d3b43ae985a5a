"""The `str.` functions. Importing this registers them."""

from tabular.functions.scalar.strings import (
    integers,  # noqa: F401
    like,  # noqa: F401
    search,  # noqa: F401
    string_construction,  # noqa: F401
    substring,  # noqa: F401
)
