"""Devices that are missing, full or mixed, and what the command line says of them."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import tabular as tb
from tabular import col
from tabular.cli import tabular
from tabular.devices import cuda, get_device
from tabular.jit import KernelFault, kernel
from tabular.jit.language import grid
from tests.devices import imitation


@pytest.fixture
def no_cupy(monkeypatch):
    from tabular.devices import registry

    monkeypatch.setitem(sys.modules, "cupy", None)
    opened = registry._open
    monkeypatch.setattr(
        registry,
        "_open",
        lambda kind, n: (opened.__wrapped__ if kind == "cuda" else opened)(kind, n),
    )


def test_without_cupy_nothing_falls_back_to_the_cpu(no_cupy, tmp_path):
    frame = tb.Frame({"x": [1]})
    for attempt in (
        lambda: tb.zeros(1).to("cuda"),
        lambda: frame.to("cuda"),
        lambda: frame.lazy().collect(device="cuda"),
        lambda: frame.lazy().explain(device="cuda"),
        lambda: frame.write(tmp_path / "out.csv", device="cuda"),
        lambda: tb.asarray(SimpleNamespace(__cuda_array_interface__={})),
    ):
        with pytest.raises(tb.DeviceError, match=r"pip install '\.\[cuda12\]'"):
            attempt()
    assert not list(tmp_path.iterdir())


def test_without_a_driver(monkeypatch):
    def refuse():
        raise imitation.DriverError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(imitation.library.cuda.runtime, "getDeviceCount", refuse)
    with pytest.raises(tb.DeviceError, match=r"InsufficientDriver.*install an NVIDIA driver"):
        cuda.CudaDevice(imitation.library, 0)


@pytest.mark.parametrize(("major", "expected"), [(6, None), (8, "sm_75"), (12, "sm_90")])
def test_the_architecture_suits_the_card(monkeypatch, major, expected):
    card = {"name": b"A card", "totalGlobalMem": 1, "major": major, "minor": 1}
    monkeypatch.setattr(imitation.library.cuda.runtime, "getDeviceProperties", lambda _: card)
    if expected:
        assert cuda.CudaDevice(imitation.library, 0).architecture == expected
    else:
        with pytest.raises(tb.DeviceError, match="too old"):
            cuda.CudaDevice(imitation.library, 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("simulated:2", "there is no simulated:2; use 'simulated:0', 'simulated:1'"),
        ("cuda:-1", "write a name and a number"),
        ("cdua", "did you mean 'cuda'"),
        ("cpu:1", "write 'cpu'"),
    ],
)
def test_a_wrong_name(name, message):
    with pytest.raises(tb.DeviceError, match=message):
        get_device(name)


def test_out_of_memory_leaves_the_host_data_intact(card, monkeypatch):
    values = np.arange(1000.0)
    x, frame = tb.tensor(values, device=card), tb.Frame({"x": values})
    small, short = tb.tensor(values[:100], device=card), frame.head(100).to(card)
    with monkeypatch.context() as patch:
        patch.setattr(imitation.limits, "largest_allocation", 4000)
        for attempt in (
            lambda: x.__iadd__(1),
            lambda: small[:, None] * small,
            lambda: frame.to(card),
            lambda: short.join(short, how="cross"),
        ):
            with pytest.raises(tb.DeviceError, match=r"simulated:1 is out of memory.*device='cpu'"):
                attempt()
    assert x.tolist() == frame["x"].to_list() == values.tolist()
    assert (x + x)[999].item() == 1998


def test_mixing_devices_names_both(card):
    x, frame = tb.tensor([1.0]), tb.Frame({"k": [1]})
    for attempt in (
        lambda: x + x.to(card),
        lambda: frame.join(frame.to(card), on="k"),
        lambda: tb.concat([frame, frame.to(card)]),
        lambda: frame.with_columns(j=frame.to(card)["k"]),
    ):
        with pytest.raises(tb.DeviceError, match="on cpu and another on simulated:1"):
            attempt()
    told = frame.lazy().join(frame.to(card).lazy(), on="k").collect(device=card)
    assert told.select(col("k")).to_dict() == {"k": [1]}


@kernel
def _refuse_negatives(start, stop, values):
    for i in grid(start, stop):
        assert values[i] >= 0, "a value is negative"


def test_a_fault_in_a_kernel_is_reported(card):
    with pytest.raises(KernelFault, match="a value is negative"):
        card.launch(_refuse_negatives, 3, tb.tensor([1, -1, 1]).read(card))
    with pytest.raises(tb.DeviceError, match="an array is on the cpu"):
        card.launch(_refuse_negatives, 1, np.ones(1))


def test_the_devices_command(no_cupy):
    lines = CliRunner().invoke(tabular, ["devices"]).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["cpu", "cuda", "simulated:0", "simulated:1"]
    assert "not available: cuda needs CuPy" in lines[1] and "1.0 GiB" in lines[2]


def test_sql_on_a_device(no_cupy, transfers, tmp_path):
    (path := tmp_path / "t.csv").write_text("x\n1\n2\n")
    command = ["sql", f"select sum(x) as total from '{path}'", "--device"]
    assert CliRunner().invoke(tabular, [*command, "simulated"]).stdout == "total\n3\n"
    assert transfers["uploads"]
    refused = CliRunner().invoke(tabular, [*command, "cuda"])
    assert (refused.exit_code, refused.stdout) == (1, "") and "needs CuPy" in refused.stderr


def test_the_cpu_imports_nothing_for_devices():
    script = (
        "import sys, tabular as tb; tb.Frame({'x': [1]}).to('cpu').head(1)\n"
        "print([name for name in sys.modules if 'portable' in name or 'cuda' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
