"""Distributed execution on Dask: the engine runs plan fragments, and Dask schedules them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from tabular.records import frozen

#: A `distributed.Client`, a Dask cluster, a scheduler's address, or None for this process.
ClusterChoice: TypeAlias = Any


@frozen()
class ClusterMap:
    """A `map` on a cluster, with which a dataset finds its types."""

    cluster: ClusterChoice

    def __call__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        from tabular.cluster.job import TaskCall, job_on

        with job_on(self.cluster) as job:
            return job.run("types", [TaskCall(partial(function, item)) for item in items])
