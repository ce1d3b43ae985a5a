"""Utility functions, `utility.*`: raising an error, and spelling a UUID."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tabular.column import BytesColumn, Column, types
from tabular.column.to_python import to_python
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import null_if_any, values_of
from tabular.functions.scalar.strings.encodings import expand_bytes
from tabular.functions.scalar.strings.string_kernels import from_texts, used_bytes

#: Where each group of a UUID's digits starts, and where the last ends.
_GROUPS = (0, 8, 12, 16, 20, 32)


@null_if_any("utility.error", from_texts(types.null), can_fail=True, sql=["error"])
def error(message: Column) -> Column:
    """Raise the first message that is not null."""
    row = 0 if message.valid is None else int(message.valid.argmax())
    raise ComputeError(to_python(message.slice(row, row + 1))[0])


@null_if_any("utility.uuid", lambda first, second: types.string)
def uuid(first: Column, second: Column) -> Column:
    """A UUID of version 4 (RFC 9562) from two random words."""
    rows, words = len(first), np.stack([values_of(first), values_of(second)], axis=1)
    octets = words.view(np.uint8)
    octets[:, 6], octets[:, 8] = octets[:, 6] & 0x0F | 0x40, octets[:, 8] & 0x3F | 0x80
    whole = BytesColumn(types.binary, np.array([0, 16 * rows]), octets.reshape(-1))
    digits = used_bytes(expand_bytes(whole, "hex")).reshape(rows, 32)
    out = np.full((rows, 36), ord("-"), np.uint8)
    for k, (start, stop) in enumerate(pairwise(_GROUPS)):
        run = f"V{stop - start}"  # copied as one item, not byte by byte
        out[:, start + k : stop + k].view(run)[:] = digits[:, start:stop].view(run)
    return BytesColumn(types.string, np.arange(rows + 1) * 36, out.reshape(-1))
