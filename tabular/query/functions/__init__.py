"""The functions of SQL. Importing this fills the `registry`."""

from tabular.query.functions import (  # noqa: F401
    aggregate,
    conditional,
    intervals,
    nested,
    numeric,
    tensor,
    text,
    time,
    window,
)
