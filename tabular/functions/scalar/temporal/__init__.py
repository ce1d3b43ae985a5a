"""The `dt.` functions. Importing this registers them."""

from tabular.functions.scalar.temporal import (
    convert_zone,  # noqa: F401
    date_arithmetic,  # noqa: F401
    date_parts,  # noqa: F401
    time_formats,  # noqa: F401
    truncate_offset,  # noqa: F401
)
