"""Out-of-core execution: operators that spill to disk to stay within a memory limit."""

from __future__ import annotations

from typing import TypeAlias

from tabular.engine.pipeline.executor import Executor
from tabular.formats.limits import default_memory_limit, parse_size
from tabular.plan import nodes

#: Bytes, text such as "2GB", or None for the default.
Size: TypeAlias = int | str | None


def executor_for(plan: nodes.Plan, memory_limit: Size, measures: bool = False) -> Executor:
    """By default only a plan that reads files can spill: other rows have shown that they fit."""
    if memory_limit is not None:
        limit = parse_size(memory_limit)
    elif any(isinstance(node, nodes.Scan) for node in nodes.walk_plan(plan)):
        limit = default_memory_limit()
    else:
        return Executor(measures)
    from tabular.engine.spill.spilling_executor import SpillingExecutor

    return SpillingExecutor(plan, limit, measures)
