"""Every op by name."""

from tabular.ops import arithmetic, comparison, logic, maths, rounding
from tabular.ops.definition import Op

OPS = {
    op.name: op
    for module in (arithmetic, comparison, logic, maths, rounding)
    for op in vars(module).values()
    if isinstance(op, Op)
}
