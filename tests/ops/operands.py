"""Which ops apply to which dtypes, and awkward values to try them on."""

import numpy as np

from tabular.errors import SchemaError


def arity(op):
    return len(op.source.parameters)


def applicable(op, dtype, unconverted=False):
    """Whether the op takes this dtype; if `unconverted`, with a kernel for that very dtype."""
    try:
        wanted, _ = op.signature(*[dtype] * arity(op))
    except SchemaError:
        return False
    return not unconverted or set(wanted) == {dtype}


def edge_values(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_complex:
        return np.array([1, -2.5, 1j, 3 - 4j, -0.5 + 0.25j, 1e9 + 1e-9j], dtype.numpy)
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        values = [0, 1, 2, 7, 64, 127, -1, -7, limits.min, limits.max, limits.max - 1]
        return np.array([value for value in values if value >= limits.min], dtype.numpy)
    limits = np.finfo(dtype.numpy)
    sizes = [0, 0.1, 0.5, 1, 2.5, 7, 128, 255.9, 2.0**31, 2.0**63, 2.0**64, np.inf, np.nan]
    sizes += [limits.smallest_subnormal, limits.max]
    return np.array([*sizes, *np.negative(sizes)], dtype.numpy)
