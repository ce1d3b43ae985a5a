"""The `json.` functions, of text that holds JSON. Importing this registers them."""

from tabular.functions.scalar.json import decoding, documents, paths  # noqa: F401
