"""Two small tables with nulls and repeats in every column but `id` and `c`."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa


def _days(*texts):
    return [text and dt.date.fromisoformat(text) for text in texts]


TABLES = {
    "t": pa.table(
        {
            "id": [1, 2, 3, 4, 5, 6, 7],
            "a": [1, 2, 2, None, 3, -4, None],
            "b": [2, 2, None, 1, 3, 2, None],
            "x": [2.5, -0.75, None, 1.0, 3.0, 10.125, 2.5],
            "s": ["a", "b", None, "ab", "7", "a", ""],
            "f": [True, False, True, None, False, True, None],
            "d": pa.array(
                [text and Decimal(text) for text in ("1.25", "2", None, "-3.55", "2.5", "0", "2")],
                pa.decimal128(6, 2),
            ),
            "tiny": pa.array([1, 100, -100, None, 7, 0, 127], pa.int8()),
            "small": pa.array([1, 300, 2, 5, None, 0, -3], pa.int16()),
            "day": _days(
                "2020-01-31", "2020-02-29", None, "2019-12-31", "2020-01-01", "2020-01-31", None
            ),
            "items": [[1, 2], [], None, [3, None, 5], [0], [-9, -8], [4]],
            "pair": [{"p": k, "q": "xyz"[k % 3]} if k != 2 else None for k in range(7)],
        }
    ),
    "u": pa.table({"a": [1, 2, 2, None, 5], "c": [10, 20, 30, 40, 50]}),
}
