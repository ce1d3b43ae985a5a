"""Columns: a column type over tensors, in Arrow's layouts but with a byte for each boolean."""

from tabular.column.batch import Batch
from tabular.column.layouts import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    NullColumn,
    StructColumn,
)
from tabular.column.schema import Schema

__all__ = [
    "Batch",
    "BytesColumn",
    "Column",
    "DictionaryColumn",
    "FixedColumn",
    "ListColumn",
    "NullColumn",
    "Schema",
    "StructColumn",
]
