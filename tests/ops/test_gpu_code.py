import numpy as np
import pytest

from tabular import dtypes
from tabular.ops.catalog import OPS
from tabular.ops.graph import Input, cast
from tabular.ops.program import Program
from tabular.ops.writer import kernel_dtype
from tests.ops.assembler import assemble
from tests.ops.operands import applicable, arity


@pytest.mark.parametrize("dtype", dtypes.DTYPES, ids=str)
def test_every_op_and_cast_assembles_for_a_gpu(dtype, tmp_path):
    # Another dtype reaches these kernels through one of the casts below.
    ops = [op for op in OPS.values() if applicable(op, dtype, True)]
    if dtype.is_small_float:
        ops = [op for op in ops if op.cost <= 2]
    x = [Input(dtype, slot) for slot in range(3)]
    nodes = [op(*x[: arity(op)]) for op in ops] + [OPS["where"](*x)]
    nodes += [cast(x[0], target) for target in dtypes.DTYPES]
    program = Program(nodes)
    inputs = (np.zeros(2, kernel_dtype(dtype)),) * 3
    outputs = tuple(np.zeros(2, kernel_dtype(node.dtype)) for node in nodes)
    assemble(program.kernel.ptx("sm_75", 0, 1, inputs, outputs, program.literals), tmp_path)
