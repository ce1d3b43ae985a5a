"""Loop fusion: an op graph as one loop over flat arrays, with no temporaries."""

from __future__ import annotations

from collections.abc import Sequence

from tabular.ops.graph import Node
from tabular.ops.writer import KernelWriter


class Program:
    """Computes `outputs[k][i]` for each `i` from `start` to `stop`. A device runs it."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        writer = KernelWriter()
        with writer.block(writer.grid("start", "stop")):
            values = [writer.value(node) for node in outputs]
            # Storing last lets an output share memory with an input.
            for slot, (node, value) in enumerate(zip(outputs, values, strict=True)):
                writer.store(f"outputs[{slot}]", "i", node.dtype, value)
        self.dtypes = [node.dtype for node in outputs]
        self.literals = tuple(writer.literals)
        self.kernel = writer.finish("fused", "start", "stop", "inputs", "outputs", "literals")
