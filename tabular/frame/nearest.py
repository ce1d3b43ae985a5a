"""The `nearest` verb: checks its arguments, and plans an exact search of a tensor column."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Batch, FixedColumn, ListColumn, Schema, types
from tabular.column.to_python import to_python
from tabular.engine.operators.flat_search import Matches, Metric, search
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.vector_lists import as_vectors, is_vector_list, vector_type
from tabular.jit import Array
from tabular.plan import node_builder, nodes, window_terms
from tabular.tensors.from_host import as_tensor
from tabular.tensors.layout import as_integer
from tabular.tensors.tensor import Tensor

METRICS = tuple(metric.name.lower() for metric in Metric)


class _Search(NamedTuple):
    column: str
    asked: Array
    k: int
    metric: Metric
    is_stack: bool
    #: A column that numbers the rows, for an error about a list. The result leaves it out.
    row_index: str | None

    def result(self, batch: Batch) -> Batch:
        query, row, distance = self._matches(batch)
        numbers = {"query": FixedColumn(dtypes.int64, query)} if self.is_stack else {}
        distances = {"distance": FixedColumn(dtypes.float64, distance)}
        found = {name: x for name, x in batch.take(row).columns.items() if name != self.row_index}
        return Batch(numbers | found | distances)

    def candidates(self, batch: Batch) -> Batch:
        """The rows that some query has among its nearest, in their order."""
        return batch.take(np.unique(self._matches(batch).row))

    def _matches(self, batch: Batch) -> Matches:
        cells = batch[self.column]
        if isinstance(cells, ListColumn) and self.row_index:
            numbers = batch[self.row_index]
            cells = as_vectors(
                cells,
                self.asked.shape[1],
                lambda row: f"row {to_python(numbers.slice(row, row + 1))[0]:,} of {self.column!r}",
            )
        assert isinstance(cells, FixedColumn)
        points = cells.values.numpy().reshape(len(cells), self.asked.shape[1])
        return search(points, cells.valid, self.asked, min(self.k, len(cells)), self.metric)


def nearest(plan: nodes.Plan, column: str, queries: Any, k: int, metric: str) -> nodes.Plan:
    """Each query's nearest rows with their `distance`, and for a stack of queries, `query`.

    The distance is 1 less the cosine, the Euclidean one, or minus the dot product. A row that has
    none, being null or holding NaN, or being all zeros for the cosine, is never a match.
    """
    schema = plan.schema
    kind, given, k = schema.type_of(column), as_tensor(queries), as_integer(k, "k")
    row_index = None
    if is_vector_list(kind):
        kind, row_index = vector_type(kind, (1, *given.shape)[-1]), "#" + max(schema, key=len)
        plan = node_builder.project(
            plan, {**plan.refs(), row_index: window_terms.window("row_index", first=0)}
        )
    if not isinstance(kind, types.TensorType):
        raise SchemaError(
            f"nearest needs a tensor column, or lists of numbers, but {column!r} is {kind}"
        )
    _check(kind, given, k, metric)
    is_stack = given.shape != kind.shape
    for name in ("distance", "query")[: 1 + is_stack]:
        if name in schema:
            raise SchemaError(f"nearest adds a column {name!r}; rename the one that the frame has")
    flat = given.reshape(len(given) if is_stack else 1, prod(kind.shape))
    asked = np.array(flat.to("cpu").numpy(), np.float64)
    if not np.isfinite(asked).all() or (metric == "cosine" and not asked.any(1).all()):
        raise SchemaError("a query must be finite, and for the cosine must not be all zeros")
    kinds = {**({"query": dtypes.int64} if is_stack else {}), **schema, "distance": dtypes.float64}
    wanted = _Search(column, asked, k, Metric[metric.upper()], is_stack, row_index)
    result = Schema(kinds, schema.attrs, schema.column_attrs)
    return nodes.MapBatches(plan, wanted.result, result, False, wanted.candidates)


def _check(kind: types.TensorType, asked: Tensor, k: int, metric: str) -> None:
    if metric not in METRICS:
        raise SchemaError(f"no metric {metric!r}{suggestion(str(metric), METRICS)}")
    if k < 0:
        raise SchemaError(f"k cannot be negative, as {k} is")
    if kind.shape not in (asked.shape, asked.shape[1:]):
        raise SchemaError(
            f"queries of shape {asked.shape} are neither one cell of shape {kind.shape} "
            "nor a stack of them"
        )
    if kind.dtype.is_complex or asked.dtype.is_complex:
        raise SchemaError(f"nearest compares real numbers, not {kind.dtype} with {asked.dtype}")
