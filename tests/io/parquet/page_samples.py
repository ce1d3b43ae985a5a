"""Tables of every flat type, and the settings that give them each encoding."""

import decimal
import io
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

INTEGERS = ["constant", "runs", "few", "wide", "at", "i8", "u16", "cents", "money"]
TEXTS = ["words", "names", "blobs"]


@cache
def table_of(rows, nulls):
    random = np.random.default_rng(rows)

    def decimals(precision):
        digits = random.integers(-9, 10, rows).tolist()
        exact = decimal.Context(prec=40)
        values = [exact.scaleb(d * (10**precision - 1) // 9, -2) for d in digits]
        return values, pa.decimal128(precision, 2)

    columns = {
        "constant": (np.full(rows, -7), None),
        "runs": (np.repeat(random.integers(0, 2**32, rows, np.uint32), 30)[:rows], None),
        "few": (random.integers(0, 5, rows, np.int32), None),
        "wide": (random.integers(-(2**63), 2**63, rows), None),
        "many": (random.normal(size=rows), None),
        "f32": (random.normal(size=rows).astype(np.float32), None),
        "f16": (random.integers(0, 99, rows).astype(np.float16), None),
        "flag": (np.repeat(random.random(rows) < 0.5, random.integers(1, 20, rows))[:rows], None),
        "at": (random.integers(0, 900, rows).astype("datetime64[us]"), None),
        "i8": (random.integers(-128, 128, rows, np.int8), None),
        "u16": (random.integers(0, 2**16, rows, np.uint16), None),
        "cents": decimals(7),
        "money": decimals(18),
        "huge": decimals(38),
        "words": (np.array(["", "é", "x" * 50, "ü" * 99])[random.integers(0, 4, rows)], None),
        "names": ([f"{k}" * (k % 15) for k in range(rows)], None),
        "blobs": ([random.bytes(k % 7) for k in range(rows)], None),
    }
    # Nulls come both singly and in runs that fill pages.
    masks = (
        (random.random(rows) < nulls) | (np.arange(rows) // 250 == 1) & (nulls > 0) for _ in columns
    )
    pairs = zip(columns.items(), masks, strict=True)
    return pa.table({n: pa.array(v, kind, mask=mask) for (n, (v, kind)), mask in pairs})


def written(table, **settings):
    small = {"row_group_size": 801, "write_batch_size": 97, "data_page_size": 300}
    pq.write_table(table, file := io.BytesIO(), **small | settings)
    return file.getvalue()


def encoded(names, encoding, **settings):
    return {"use_dictionary": False, "column_encoding": dict.fromkeys(names, encoding), **settings}


ENCODINGS = {
    "codes": {},
    "plain": {"use_dictionary": False, "store_decimal_as_integer": True},
    "codes then plain": {"dictionary_pagesize_limit": 200, "write_page_checksum": True},
    "delta": encoded(INTEGERS, "DELTA_BINARY_PACKED", store_decimal_as_integer=True),
    "lengths": encoded(TEXTS, "DELTA_LENGTH_BYTE_ARRAY"),
    "prefixes": encoded([*TEXTS, "huge", "cents"], "DELTA_BYTE_ARRAY"),
    "streams": encoded([*INTEGERS, "many", "f32", "f16", "huge"], "BYTE_STREAM_SPLIT"),
}
