import ctypes.util
import sys
from functools import cache
from pathlib import Path

import pytest

from tabular.devices import get_device
from tabular.errors import DeviceError
from tests.devices import imitation


@pytest.fixture(scope="module", autouse=True)
def plugin_installed():
    """Puts the simulated device's entry point where Python looks for installed packages."""
    sys.path.append(folder := str(Path(__file__).with_name("plugin")))
    yield
    sys.path.remove(folder)


@cache
def why_no_cuda():
    if not (ctypes.util.find_library("cuda") or ctypes.util.find_library("nvcuda")):
        return "there is no NVIDIA driver"  # known without the seconds that CuPy takes to import
    try:
        get_device("cuda")
    except DeviceError as error:
        return str(error)
    return None


# The second card is never the current one by chance, so whatever forgets to select it fails.
@pytest.fixture(params=["cpu", "simulated:1", "cuda"])
def device(request):
    if request.param == "cuda" and why_no_cuda():
        pytest.skip(f"cuda: {why_no_cuda()}")
    return get_device(request.param)


@pytest.fixture
def card():
    return get_device("simulated:1")


@pytest.fixture
def transfers():
    imitation.transfers.clear()
    return imitation.transfers
