"""Writing values as text: kernels for one value, and functions for whole columns."""

from tabular.text.formatting.column_text import to_json, to_text

__all__ = ["to_json", "to_text"]
