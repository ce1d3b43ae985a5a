"""`LazyFrame`: a query that has not run yet."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from tabular.devices import Device
from tabular.frame.export import Exports
from tabular.frame.verbs import Verbs
from tabular.plan.nodes import Plan, check_depth

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice
    from tabular.frame.eager import Frame


class LazyFrame(Verbs, Exports):
    """A query, from `tb.scan`, `tb.sql` or `Frame.lazy`. It runs at `collect` or `write`.

    Each verb checks its names and types at once. Running reads only the columns that the result
    needs, and streams the rows.
    """

    def __init__(self) -> None:
        raise TypeError("a LazyFrame comes from tb.scan, tb.sql or Frame.lazy")

    @classmethod
    def _of(cls, plan: Plan, cluster: ClusterChoice = None) -> Self:
        check_depth(plan)
        self = cls.__new__(cls)
        self._plan, self._cluster = plan, cluster
        return self

    def _then(self, plan: Plan) -> Self:
        plan.schema  # noqa: B018 - a bad query fails when it is built
        return self._of(plan, self._cluster)

    def __repr__(self) -> str:
        return f"LazyFrame({dict(self.schema)})"

    sink_csv, sink_ndjson = Verbs.write_csv, Verbs.write_ndjson
    sink_parquet, sink_ipc = Verbs.write_parquet, Verbs.write_ipc

    def lazy(self) -> Self:
        """This query itself."""
        return self

    def collect(
        self,
        *,
        device: str | Device[Any] | None = None,
        memory_limit: int | str | None = None,
        cluster: ClusterChoice = None,
        optimize: bool = True,
    ) -> Frame:
        """Run the query. `optimize=False` runs it exactly as it was written.

        It runs on `device`, or else where its frames are, and the result stays there.

        Past `memory_limit`, in bytes or as text such as `"2GB"`, sorts, joins and groups spill to
        disk. The result must still fit in memory; `write` one that does not.

        `cluster` is a `distributed.Client` or a Dask scheduler's address, by default the one given
        to `scan` or `sql`. Only the result comes back from it, to this machine's CPU.
        `memory_limit` and `device` then apply to each worker.
        """
        from tabular.frame.eager import Frame

        cluster = self._cluster if cluster is None else cluster
        return Frame._run(self._plan, optimize, device, memory_limit, cluster)

    def explain(
        self,
        *,
        analyze: bool = False,
        device: str | Device[Any] | None = None,
        optimize: bool = True,
    ) -> str:
        """The plan as text. `analyze` runs it here, and adds each operator's rows and time.

        Where a device is involved, it shows where each operator runs, and each transfer.
        """
        from tabular.engine.execute import explain

        return explain(self._plan, analyze, optimize, device)
