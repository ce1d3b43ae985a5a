"""`concat`: vertical, diagonal or horizontal concatenation of frames, or of tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar, cast

from tabular.column import Schema
from tabular.column.attrs_merge import merge_attrs
from tabular.errors import SchemaError
from tabular.frame.base import FrameBase
from tabular.functions.scalar.arguments import require_choice
from tabular.plan import calls, node_builder, nodes, window_terms
from tabular.tensors.tensor import Tensor

T = TypeVar("T", bound=FrameBase | Tensor)


def concat(
    items: Iterable[T],
    axis: int | None = 0,
    *,
    how: Literal["vertical", "diagonal", "horizontal"] = "vertical",
) -> T:
    """Frames end to end, or tensors along `axis`.

    Frames are matched by column name, and their types widen to meet. They must have the same
    columns, unless "diagonal" fills the gaps with nulls. "horizontal" puts them side by side,
    padding the shorter with nulls. An attr that differs between the frames is dropped.

    >>> import tabular as tb
    >>> tb.concat([tb.Frame({"a": [1]}), tb.Frame({"b": ["x"]})], how="diagonal").to_dict()
    {'a': [1, None], 'b': [None, 'x']}
    """
    if not isinstance(items, Iterable | FrameBase):
        raise SchemaError(f"concat takes a list of frames or tensors, not {items!r:.60}")
    parts: list[Any] = [items] if isinstance(items, FrameBase) else list(items)
    if not parts:
        raise SchemaError("concat needs at least one frame or tensor")
    if not any(isinstance(part, FrameBase) for part in parts):
        from tabular.tensors import concatenate

        return cast(T, concatenate.concat(parts, axis=axis))
    if axis != 0 or not all(isinstance(part, FrameBase) for part in parts):
        raise SchemaError("concat takes frames with how=, or else tensors with axis=")
    require_choice("how", how, ("vertical", "diagonal", "horizontal"))
    plans = [part._plan for part in parts]
    return cast(T, parts[0]._then(_hstack(plans) if how == "horizontal" else _vstack(plans, how)))


def _vstack(plans: Sequence[nodes.Plan], how: str) -> nodes.Plan:
    names = list(dict.fromkeys(name for plan in plans for name in plan.schema))
    for number, plan in enumerate(plans, 1):
        if how == "vertical" and (missing := [name for name in names if name not in plan.schema]):
            raise SchemaError(
                f"frame {number} has no column {missing[0]!r}; how='diagonal' fills it with nulls"
            )
    return node_builder.union(plans, names)


def _hstack(plans: Sequence[nodes.Plan]) -> nodes.Plan:
    names = [name for plan in plans for name in plan.schema]
    keys = [node_builder.unused_name(f"row{k}_", names) for k in range(len(plans))]
    numbered = [
        nodes.Windows(plan, {key: window_terms.window("row_number")})
        for plan, key in zip(plans, keys, strict=True)
    ]
    joined: nodes.Plan = numbered[0]
    for count, (plan, key) in enumerate(zip(numbered[1:], keys[1:], strict=True), 1):
        so_far = calls.coalesce(*joined.refs(keys[:count]).values())
        joined = nodes.Join(joined, plan, (so_far,), (plan.ref(key),), "full")
    attrs = merge_attrs([plan.schema.attrs for plan in plans], "these frames", stacked=False)
    labels = Schema(joined.schema, attrs, joined.schema.column_attrs)
    return nodes.Project(joined, joined.refs(names), labels)
