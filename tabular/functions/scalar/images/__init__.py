"""Functions of images. Pillow reads and writes the files, and is imported by the first call."""

from tabular.functions.scalar.images import decoding, encoding  # noqa: F401
