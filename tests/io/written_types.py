"""A type of each kind that the text writers spell in their own way."""

from tabular import dtypes
from tests.random_columns import FLAT_TYPES, NESTED_TYPES, TENSOR_TYPES

WRITTEN_TYPES = [
    *map(dtypes.as_dtype, ["bool", "int64", "uint64", "bfloat16", "float64", "complex64"]),
    *(kind for kind in FLAT_TYPES if kind not in dtypes.DTYPES),
    *TENSOR_TYPES[-4:],
    *NESTED_TYPES,
]
