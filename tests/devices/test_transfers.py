"""What is copied between devices, and when."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.devices import CPU
from tabular.tensors import dlpack
from tests.devices import imitation


@pytest.fixture(autouse=True)
def known_to_dlpack(monkeypatch):
    monkeypatch.setitem(dlpack.DEVICE_KINDS, imitation.DLPACK_TYPE, "simulated")


def test_the_host_cannot_touch_the_simulated_memory(card):
    array = tb.tensor([1.0]).read(card)
    with pytest.raises(TypeError):
        np.asarray(array)
    with card.active(), pytest.raises(TypeError):
        array + np.ones(1)


def test_a_second_read_copies_nothing(card, transfers):
    x = tb.tensor([1.0, 2.0]).to(card)
    assert not transfers
    result = (x + x) + x
    assert transfers == {"uploads": 1, "bytes_up": 16}
    assert result.tolist() == result.tolist() == [3, 6] and x.tolist() == [1, 2]
    assert (transfers["uploads"], transfers["downloads"]) == (1, 1)


def test_threads_that_read_at_once_share_one_copy(card, transfers):
    x = tb.ones(1 << 18, device=card)
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: x.numpy().sum(), range(8))) == {1 << 18}
    assert transfers["downloads"] == 1


def test_a_write_through_any_view_makes_the_other_copies_stale(card):
    here = tb.tensor([1.0, 2.0, 3.0])
    there, other = here.to(card), here.to("simulated:0")
    assert (there + there).tolist() == (other + other).tolist() == [2, 4, 6]
    here[1:][0] = 10
    assert (there + there).tolist() == [2, 20, 6]
    there[::-1][:1] += 4
    assert here.tolist() == [1, 10, 7] and (other + other).tolist() == [2, 20, 14]


def test_borrowed_host_memory_is_copied_afresh(card):
    array = np.zeros(2)
    x = tb.from_numpy(array).to(card)
    assert (x + x).tolist() == [0, 0]
    array[0] = 4
    assert (x + x).tolist() == [8, 0]


@pytest.mark.parametrize("dtype", [tb.float32, tb.bfloat16, tb.float8_e4m3fn], ids=str)
def test_dlpack_shares_a_cards_memory(card, transfers, dtype):
    x = tb.zeros((2, 3), dtype=dtype, device=card)
    transfers.clear()
    view = x[:, 1:]
    foreign = SimpleNamespace(__dlpack__=view.__dlpack__, __dlpack_device__=view.__dlpack_device__)
    y = tb.from_dlpack(foreign)
    assert (y.device, y.dtype, y.shape) == (card, dtype, (2, 2)) and not transfers
    assert x.tolist() == [[0, 0, 0]] * 2
    y[1] = 2
    assert x.tolist() == [[0, 0, 0], [0, 2, 2]]
    x[0, 2] = 3
    assert y.tolist() == [[0, 3], [2, 2]]


def test_the_array_interface_shares_a_cards_memory(card, transfers):
    x = tb.zeros(3, device=card)
    foreign = SimpleNamespace(__cuda_array_interface__=x[::-1].__cuda_array_interface__)
    y = tb.asarray(foreign, device=card)
    assert not transfers and x.tolist() == [0, 0, 0]
    y[0] = 5
    assert x.tolist() == [0, 0, 5]
    with pytest.raises(tb.DeviceError, match="is on simulated:1, not simulated:0"):
        tb.asarray(foreign, device="simulated:0")


def test_the_array_interface_is_absent_where_it_would_mislead(card):
    assert not hasattr(tb.zeros(1), "__cuda_array_interface__")
    assert not hasattr(tb.zeros(1, dtype=tb.bfloat16, device=card), "__cuda_array_interface__")


def test_a_column_is_not_exported_writable(card):
    frame = tb.Frame({"x": [1.0, 2.0]}).to(card)
    x = frame["x"].to_tensor()
    assert x.device is card and x.__cuda_array_interface__["data"][1]
    tb.from_dlpack(SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__))[
        0
    ] = 9
    assert (x + x).tolist() == [2, 4]
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_a_query_on_a_resident_frame_moves_no_rows(card, transfers):
    rows = np.arange(5000)
    frame = tb.Frame({"k": rows % 7, "s": ["a", "b"] * 2500, "x": rows / 2}).to(card)
    assert transfers["bytes_up"] == 5000 * (8 + 4 + 8)
    computed = frame.with_columns(k=col("k") + 1, x=col("x") * 2)
    sizes = computed.group_by("k").agg(n=tb.len())
    transfers.clear()
    query = computed.lazy().filter(col("x") > 9, col("s") == "a").join(sizes.lazy(), on="k")
    query = query.group_by("s", "n").agg(col("x").sum()).sort("x")
    assert "Transfer" not in query.explain()
    result = query.collect()
    assert transfers["bytes_down"] == 0 and transfers["bytes_up"] < 100
    assert sum(result["x"]) == sum(range(10, 5000, 2))


def test_a_few_rows_move_without_the_rest(card, transfers):
    frame = tb.Frame({"x": np.arange(5000)})
    frame.head(2).to(card)
    assert transfers["bytes_up"] == 16
    assert frame.to(card).select(col("x") + 1).tail(2).to_dict() == {"x": [4999, 5000]}
    assert transfers["bytes_down"] == 16


def test_explain_shows_each_transfer_ahead(card, transfers):
    frame = tb.Frame({"k": [1, 2, 1], "x": [1.0, 2.0, 4.0], "unused": [0, 0, 0]})
    query = frame.lazy().filter(col("x") > 1).group_by("k").agg(col("x").median()).sort("k")
    lines = query.explain(device=card).splitlines()
    lines = [line for line in lines if line.split()[0] != "Project"]  # it only renames
    assert not transfers
    assert [(line.split()[0], line[line.rindex("  [") + 3 : -1]) for line in lines] == [
        ("Sort", "simulated:1"),
        ("Transfer", "cpu to simulated:1: 'k', 'x'"),
        ("Aggregate", "cpu"),
        ("Transfer", "simulated:1 to cpu: 'k', 'x'"),
        ("Filter", "simulated:1"),
        ("Transfer", "cpu to simulated:1: 'k', 'x'"),
        ("Source", "cpu"),
    ]
    assert query.collect(device=card).device is card
    assert (transfers["bytes_up"], transfers["bytes_down"]) == (48 + 32, 32)
    measured = query.explain(device=card, analyze=True)
    assert "[simulated:1; 2 rows" in measured and "[cpu; 2 rows" in measured


def test_a_query_can_be_brought_back_to_the_cpu(card):
    query = tb.Frame({"x": [1, 2]}).to(card).lazy().select(col("x") + 1)
    assert "simulated:1 to cpu" in query.explain(device="cpu")
    result = query.collect(device="cpu")
    assert result.device is CPU and result.to_dict() == {"x": [2, 3]}
