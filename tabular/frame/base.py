"""The base class of `Frame` and `LazyFrame`: a logical plan, its schema, and `write`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, Self, TypeAlias

from tabular.column import Schema
from tabular.devices import Device
from tabular.dtypes import DataType
from tabular.plan import node_builder
from tabular.plan.expr.base import bind_each
from tabular.plan.expr.suggestions import Suggesting
from tabular.plan.nodes import Plan
from tabular.plan.terms import Term

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice
    from tabular.frame.plotting.namespace import PlotNamespace

Target: TypeAlias = str | os.PathLike[str] | IO[bytes]


class FrameBase(Suggesting):
    _plan: Plan
    #: Where the query runs, unless a call says otherwise.
    _cluster: ClusterChoice = None

    def _then(self, plan: Plan) -> Self:
        """The frame of this kind that a plan gives."""
        raise NotImplementedError

    @property
    def schema(self) -> Schema:
        """Each column's name and type, in order."""
        return self._plan.schema

    def collect_schema(self) -> Schema:
        """`schema`, which is known without running anything."""
        return self.schema

    @property
    def columns(self) -> list[str]:
        """The column names, in order."""
        return list(self.schema)

    @property
    def dtypes(self) -> list[DataType]:
        """The column types, in order."""
        return list(self.schema.values())

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Notes on the whole frame, such as a file's attributes. Change them with `with_attrs`."""
        from types import MappingProxyType

        return MappingProxyType(self.schema.attrs)

    @property
    def plot(self) -> PlotNamespace:
        """Draw the rows: `plot.line`, `plot.scatter`, `plot.bar`, `plot.hist` or `plot.image`.

        >>> import tabular as tb
        >>> tb.Frame({"step": [1, 2], "loss": [0.5, 0.25]}).plot.line("step").figure.axes[0]
        <Axes: xlabel='step', ylabel='loss'>
        """
        from tabular.frame.lazy import LazyFrame
        from tabular.frame.plotting.namespace import PlotNamespace

        return PlotNamespace(LazyFrame._of(self._plan, self._cluster))

    def write(
        self,
        target: Target,
        *,
        format: str | None = None,
        key: str | None = None,
        lossy: bool = False,
        shards: int | None = None,
        partition_by: str | Sequence[str] | None = None,
        device: str | Device[Any] | None = None,
        memory_limit: int | str | None = None,
        cluster: ClusterChoice = None,
        **settings: Any,
    ) -> None:
        """Write the rows to a file, in the format that its suffix names.

        The file appears whole or not at all. A column that the format cannot hold exactly is
        refused unless `lossy`. `settings` are the format's own, such as `sep` or `excel` for CSV.
        `storage_options` are fsspec's, for a URL. `shards` writes so many files of equal length.

        With `partition_by`, the target is a folder that gets `key=value/data_0.parquet` for each
        value of those columns. Earlier partitions in it are an error, unless `overwrite=True`.

        `device`, `memory_limit` and `cluster` are as in `collect`. On a cluster the workers write
        the files, so they must all see the target's folder.
        """
        from tabular.frame.dispatch import write

        options = {"format": format, "key": key, "lossy": lossy, "shards": shards}
        settings |= {} if partition_by is None else {"partition_by": partition_by}
        cluster = self._cluster if cluster is None else cluster
        write(self._plan, target, device, memory_limit, cluster, options | settings)

    def write_csv(self, target: Target | None = None, **settings: Any) -> str | None:
        """`write` as CSV, whatever the suffix. With no target, it gives the text.

        >>> import tabular as tb
        >>> tb.Frame({"x": [1], "y": ["a"]}).write_csv(sep=";")
        'x;y\\n1;a\\n'
        """
        return self._write_text("csv", target, settings)

    def write_json(self, target: Target | None = None, **settings: Any) -> str | None:
        """`write` as one JSON array of objects. With no target, it gives the text."""
        return self._write_text("json", target, settings)

    def write_ndjson(self, target: Target | None = None, **settings: Any) -> str | None:
        """`write` as JSON Lines. With no target, it gives the text."""
        return self._write_text("jsonl", target, settings)

    def write_parquet(self, target: Target, **settings: Any) -> None:
        """`write` as Parquet."""
        self.write(target, format="parquet", **settings)

    def write_ipc(self, target: Target, **settings: Any) -> None:
        """`write` as an Arrow IPC file."""
        self.write(target, format="arrow", **settings)

    def _write_text(self, format: str, target: Target | None, settings: Any) -> str | None:
        buffer = BytesIO()
        self.write(buffer if target is None else target, format=format, **settings)
        return buffer.getvalue().decode() if target is None else None

    def _replacing(self, terms: Mapping[str, Term]) -> Self:
        return self._then(node_builder.project(self._plan, {**self._plan.refs(), **terms}))

    def _names(self, columns: Any) -> list[str]:
        """The columns meant by names or by `col(...)`; all of them for None."""
        if columns is None:
            return self.columns
        return [self._plan.ref(named.name).name for named in bind_each(self.schema, [columns])]
