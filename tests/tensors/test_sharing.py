"""Memory shared with other libraries, and copies kept on other devices."""

import subprocess
import sys

import numpy as np
import pytest

import tabular as tb
from tabular.devices import CPU, CpuDevice
from tests.ops.assembler import assemble
from tests.tensors.checks import assert_same, numbers


class OtherDevice(CpuDevice):
    """Has memory of its own, and is given the kernels that a GPU would be."""

    name = "other"

    def __init__(self):
        self.transfers, self.launched = 0, []

    def copy_from_host(self, source, target):
        self.transfers += 1
        target[:] = source

    copy_to_host = copy_from_host

    def launch(self, kernel, size, *arguments, cost=1):
        self.launched.append((kernel, arguments))
        kernel(0, size, *arguments)


def test_numpy_shares_memory_both_ways():
    array = np.zeros((3, 4))[::-1, ::2]
    x = tb.from_numpy(array)
    x[0] = 1
    assert array[0].tolist() == [1, 1]
    assert np.shares_memory(np.asarray(x), array)
    assert not np.asarray(x).flags.writeable
    own = tb.zeros(2)
    np.from_dlpack(own)[1] = 5
    assert own.tolist() == [0, 5]


def test_tensor_copies_and_what_cannot_be_shared_is_refused():
    swapped = np.array([1, 2], ">i4")
    assert_same(tb.tensor(swapped), np.int32([1, 2]))
    with pytest.raises(tb.SchemaError, match="cannot be shared"):
        tb.from_numpy(swapped)
    array = np.ones(2)
    copied, shared = tb.tensor(array), tb.asarray(array)
    array[0] = 7
    assert (copied[0].item(), shared[0].item()) == (1, 7)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "bool", "complex64"])
def test_pytorch_shares_memory_both_ways(name):
    torch = pytest.importorskip("torch")
    theirs = torch.zeros(2, 3, dtype=getattr(torch, name)).T
    ours = tb.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    back[0, 1] = 1
    assert (ours.dtype.name, back.dtype, back.data_ptr()) == (name, theirs.dtype, theirs.data_ptr())
    assert ours.tolist() == [[0, 1], [0, 0], [0, 0]]


def test_pytorch_gets_a_copy_of_what_it_could_damage():
    torch = pytest.importorskip("torch")
    base = tb.arange(3)
    torch.from_dlpack(tb.broadcast_to(base, (3,)))[0] = 9
    assert torch.from_dlpack(base[::-1]).tolist() == [2, 1, 0]
    with pytest.raises(tb.SchemaError, match="cannot share"):
        tb.from_dlpack(torch.ones(1, requires_grad=True))


def test_a_fused_function_takes_another_librarys_array_as_a_tensor():
    torch = pytest.importorskip("torch")
    double, theirs = tb.fuse(lambda x: x * 2), torch.ones(1, dtype=torch.float64)
    double(theirs)
    theirs += 1
    assert_same(double(theirs), [4.0])


def test_data_moves_only_when_a_copy_is_stale():
    device = OtherDevice()
    x = tb.ones(4)
    there = x.to(device)
    there += there * 2
    there[1:3] += 1
    moved = device.transfers
    assert (x.tolist(), x.tolist()) == ([3, 4, 4, 3],) * 2
    assert device.transfers == moved + 1
    assert x.read(CPU) is x.read(CPU)


def test_mixing_devices_names_both():
    there = tb.ones(2, device=OtherDevice())
    for mix in (
        tb.add,
        tb.matmul,
        lambda x, y: tb.concat([x, y]),
        lambda x, y: x.__setitem__([0, 1], y),
    ):
        with pytest.raises(tb.DeviceError, match="on other and another on cpu"):
            mix(there, tb.ones(2))


def test_loops_for_another_device_are_right_and_assemble_for_a_gpu(tmp_path):
    def loss(x, w):
        picked = tb.log_softmax(tb.sin(x.T[::-1]) @ w)[:, [0, 2]]
        return (picked + tb.arange(2) + tb.tensor([1.0, 2.0])).mean()

    device = OtherDevice()
    x, w = numbers((5, 300)), numbers((5, 3), seed=1)
    both = tb.value_and_grad(loss)
    for found, expected in zip(
        both(tb.tensor(x, device=device), tb.tensor(w, device=device)), both(x, w), strict=True
    ):
        assert found.device is device
        assert_same(found, expected.numpy(), atol=1e-12)
    for kernel, arguments in dict(device.launched).items():
        assemble(kernel.ptx("sm_75", 0, 1, *arguments), tmp_path)


def test_importing_the_tensor_class_loads_no_op():
    script = "import sys, tabular.tensors.tensor; print([m for m in sys.modules if '.ops' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
