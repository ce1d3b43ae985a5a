"""What the engine asks of CuPy, checked against the real one, which imports without a driver."""

import ast
import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tabular as tb
from tabular.devices.cuda import CudaDevice
from tests.devices import imitation

cupy = pytest.importorskip("cupy")

PACKAGE = Path(tb.__file__).parent
SOURCES = [
    PACKAGE / "devices/cuda.py",
    *PACKAGE.glob("engine/device/*.py"),
    *PACKAGE.glob("tensors/*.py"),
]
#: How the sources spell the module.
IN_CUPY = re.compile(r"(?:[\w.]+\.)?(?:cupy|xp|namespace)\.([\w.]+)")


def uses():
    """Each name in CuPy that the sources mention, with the call if there is one."""
    for path in SOURCES:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            if isinstance(node, ast.Attribute) and (found := IN_CUPY.fullmatch(ast.unparse(node))):
                yield found[1], calls.get(node)


def signature_of(function):
    """Cython leaves a signature only in the docstring, with C types in it."""
    heading = re.match(r"\s*[\w.]+\((.*?)\)(?: ->.*)?$", function.__doc__ or "", re.MULTILINE)
    if inspect.isfunction(function) or not heading:
        return inspect.signature(function)
    parameters = re.sub(r"(?:^|(?<=, ))[\w.]+ (?=\w)", "", heading[1].replace("\\", ""))
    named = re.sub(r"=[^,]+", "=None", parameters).removeprefix("self").lstrip(", ")
    return inspect.signature(eval(f"lambda {named}: None"))


def test_every_name_exists_and_every_call_fits():
    found = list(uses())
    assert {"RawModule", "cuda.Device", "argsort", "matmul", "add.at"} <= dict(found).keys()
    for name, call in found:
        member = reduce(getattr, name.split("."), cupy)
        if call is not None:
            named = {keyword.arg: None for keyword in call.keywords}
            is_starred = any(isinstance(argument, ast.Starred) for argument in call.args)
            signature = signature_of(member)
            (signature.bind_partial if is_starred else signature.bind)(*call.args, **named)


@pytest.mark.parametrize(
    ("name", "count", "keywords"),
    [
        ("ndarray.set", 1, []),
        ("ndarray.get", 0, ["out"]),
        ("ndarray.sort", 0, ["axis"]),
        ("ndarray.sum", 0, ["axis"]),
        ("ndarray.take", 1, ["axis", "out"]),
        ("ndarray.__dlpack__", 0, ["stream", "max_version", "dl_device"]),
        ("cumsum", 1, ["axis", "dtype", "out"]),
        ("cumprod", 1, ["axis", "dtype", "out"]),
        ("RawModule.get_function", 1, []),
        ("RawKernel.compile", 0, []),
        ("RawKernel.__call__", 3, []),
    ],
)
def test_calls_that_the_source_does_not_spell_out(name, count, keywords):
    member = reduce(getattr, name.split("."), cupy)
    signature_of(member).bind(*range(count), **dict.fromkeys(keywords))


def test_the_imitation_has_nothing_that_cupy_lacks():
    def check(ours, theirs):
        for name, member in vars(ours).items():
            assert hasattr(theirs, name), name
            if isinstance(member, SimpleNamespace):
                check(member, getattr(theirs, name))

    check(imitation.library, cupy)
    own = {"over", "_wrapped", "__module__", "__dict__", "__weakref__"}
    assert {x for x in vars(imitation.GpuArray) if not hasattr(cupy.ndarray, x)} <= own


def test_scipys_counterparts():
    for name in imitation.SCIPY["fft"]:
        transform = getattr(import_module("cupyx.scipy.fft"), name)
        inspect.signature(transform).bind(0, n=0, axis=0, norm="")
    # Importing this one needs cuBLAS, so its source is read instead.
    folder = Path(import_module("cupyx.scipy").__file__).with_name("signal")
    text = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*.py"))
    for name, parameters in {
        "fftconvolve": r"in1, in2, .*axes=",
        "lfilter": "b, a, x, axis=",
    }.items():
        assert re.search(rf"import {name}\b", (folder / "__init__.py").read_text())
        assert re.search(rf"^def {name}\({parameters}", text, re.MULTILINE)


def test_views_over_cupys_own_arrays():
    """Laying an array over an address touches no card."""
    device = CudaDevice.__new__(CudaDevice)
    device._cupy = cupy
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 64, None, 0), 0)
    buffer = cupy.ndarray((64,), np.uint8, memory)
    view = device.view(buffer, tb.bfloat16, (2, 3), (-3, 1), 4, True)
    assert (view.dtype, view.strides, view.data.ptr) == (np.uint16, (-6, 2), 4096 + 8)
    assert device._bytes_under(view, -6, 12).data.ptr == 4096 + 2
    assert device.view(buffer, tb.int64, (8,), (1,), 0, True).flags.c_contiguous
    assert device.view(buffer, tb.float32, (4, 2), (0, 1), 0, True).strides == (0, 4)
    assert device.view(buffer, tb.complex64, (0,), (1,), 99, True).size == 0
    assert device.view(buffer, tb.bool, (), (), 1, True).shape == ()


def test_a_missing_driver_is_a_device_error():
    if cupy.cuda.runtime.driverGetVersion():
        pytest.skip("there is a driver")
    with pytest.raises(tb.DeviceError, match="install an NVIDIA driver"):
        tb.zeros(1, device="cuda")
