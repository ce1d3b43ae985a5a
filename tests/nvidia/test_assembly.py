"""`ptxas` accepts every kernel that a GPU can be given, for each of our architectures."""

import numpy as np
import pytest

from tabular import dtypes
from tabular.devices.cuda import ARCHITECTURES
from tabular.jit import Kernel
from tabular.ops.catalog import OPS
from tabular.ops.graph import Input, cast
from tabular.ops.program import Program
from tabular.ops.writer import kernel_dtype
from tests.devices import test_frames as frames, test_tensors as tensors
from tests.devices.simulated import SimulatedDevice
from tests.ops.assembler import assemble
from tests.ops.operands import applicable, arity

# Compile time grows fast with a kernel's size.
OPS_IN_A_KERNEL = 12

pytestmark = pytest.mark.parametrize("architecture", ARCHITECTURES.values())


def ptx_of(nodes, dtype, architecture):
    program = Program(nodes)
    inputs = (np.zeros(2, kernel_dtype(dtype)),) * 3
    outputs = tuple(np.zeros(2, kernel_dtype(node.dtype)) for node in nodes)
    unchecked = Kernel(program.kernel.source.function, checked=False)  # as users run it
    return unchecked.ptx(architecture, 0, 1, inputs, outputs, program.literals)


@pytest.mark.parametrize("dtype", dtypes.DTYPES, ids=str)
def test_every_op_and_cast(dtype, architecture, tmp_path):
    x = [Input(dtype, slot) for slot in range(3)]
    nodes = [op(*x[: arity(op)]) for op in OPS.values() if applicable(op, dtype)]
    nodes += [cast(x[0], target) for target in dtypes.DTYPES]
    for start in range(0, len(nodes), OPS_IN_A_KERNEL):
        ptx = ptx_of(nodes[start : start + OPS_IN_A_KERNEL], dtype, architecture)
        assemble(ptx, tmp_path, architecture)


def test_arithmetic_rounds_as_on_the_cpu(architecture):
    x, y, z = (Input(dtypes.float32, slot) for slot in range(3))
    text = ptx_of([OPS["sqrt"](x * y + z) / y], dtypes.float32, architecture).text
    # The driver may fuse or approximate only an instruction that names no rounding.
    assert all(f"{name}.rn.f32" in text for name in ("mul", "add", "sqrt", "div"))
    assert "fma" not in text and "ftz" not in text


def test_the_kernels_of_reductions_and_frames(architecture, tmp_path):
    launches = []
    device = SimulatedDevice(0)
    device.observers = [launches.append]
    for name in tensors.CASES:
        tensors.test_operation(device, name)
    frames.test_expressions(device)
    frames.test_aggregates(device)
    frames.test_join(device, "full", ["s", "f"])
    names = {launch.kernel.source.name for launch in launches}
    assert {"loop", "fused", "_gather", "_claim_slots", "_add_up", "_find_highest"} <= names
    for launch in launches:
        ptx = launch.kernel.ptx(architecture, *launch.stand_ins)
        assemble(ptx, tmp_path, architecture)
        assert ptx.text.count("\t.param ") == len(launch.parameters(ptx.interface)) + 1
