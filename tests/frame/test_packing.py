import numpy as np
import pytest

import tabular as tb
from tests.thresholds import set_thresholds


@pytest.mark.parametrize("separator", [None, 0])
@pytest.mark.parametrize("length", [1, 7, 1000])
def test_packing_keeps_every_token_in_order(tmp_path, separator, length):
    set_thresholds(arrow_morsel_rows=5)
    random = np.random.default_rng(0)
    lists = [
        random.integers(1, 99, n).tolist() if n < 9 else None for n in random.integers(0, 11, 40)
    ]
    frame = tb.Frame({"ids": lists, "other": 1}, {"ids": "list<uint16>"})[1:]
    frame.write(tmp_path / "ids.arrow", shards=3)
    ends = [] if separator is None else [separator]
    flat = [token for row in lists[1:] if row is not None for token in row + ends]
    expected = [flat[at : at + length] for at in range(0, len(flat), length)]
    for rows in frame.lazy(), tb.scan(tmp_path / "*.arrow"):
        packed = rows.pack_sequences("ids", length, separator=separator).collect()
        assert (packed.schema, packed["ids"].to_list()) == ({"ids": tb.List(tb.uint16)}, expected)
        whole = rows.pack_sequences("ids", length, separator=separator, drop_remainder=True)
        assert whole.collect()["ids"].to_list() == expected[: len(flat) // length]
    assert frame.pack_sequences("ids", length, separator=separator)["ids"].to_list() == expected
    assert frame.head(0).pack_sequences("ids", length).shape == (0, 1)


def test_packing_streams():
    seen = []
    parts = tb.concat([tb.Frame({"ids": [[k, k]]}).lazy() for k in range(500)])
    watched = parts.map_batches(lambda frame: seen.append(1) or frame, streamable=True)
    assert watched.pack_sequences("ids", 3).head(1).collect().item() == [0, 0, 1]
    assert len(seen) < 500


@pytest.mark.parametrize(
    ("column", "length", "separator", "message"),
    [("n", 2, 0, "lists"), ("ids", 0, 0, "length"), ("ids", 2, 256, "cannot hold the separator")],
)
def test_a_bad_request_fails_at_once(column, length, separator, message):
    frame = tb.Frame({"ids": [[1]], "n": [1]}, {"ids": "list<uint8>"})
    with pytest.raises(tb.SchemaError, match=message):
        frame.lazy().pack_sequences(column, length, separator=separator)
