"""Export methods: Arrow, pandas, NumPy, Narwhals, pickle and training batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tabular.column import Batch
from tabular.formats.protocol import deferred
from tabular.frame.base import FrameBase
from tabular.jit import Array
from tabular.tensors.methods import call_on_arrays

if TYPE_CHECKING:
    import pyarrow as pa

    from tabular.frame.batches import Batches


class Exports(FrameBase):
    """What `Frame` and `LazyFrame` can both hand over."""

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        pad: float | str | bytes | Mapping[str, Any] | None = None,
        shard: tuple[int, int] = (0, 1),
        drop_last: bool = False,
        framework: Literal["numpy", "torch", "tensorflow"] = "numpy",
        buffer_rows: int = 65_536,
        epoch: int = 0,
        even: bool = False,
        pad_to: int | Mapping[str, int] | None = None,
        truncate: bool = False,
        prefetch: int = 2,
        resume: Mapping[str, Any] | None = None,
    ) -> Batches:
        """One pass over the rows, `size` at a time, as dicts of arrays that are yours to write.

        Lists are filled out with `pad` to the longest in the batch, or to `pad_to`, and `NAME_mask`
        marks their real items. A longer list is an error unless `truncate`, and so is a null.

        `seed` and `epoch` decide a shuffle. A query streams: it interleaves its files in a random
        order, and shuffles within a buffer of `buffer_rows`. `shard=(rank, world)` keeps one of
        `world` parts that share no row; with `even` or `drop_last`, all have as many batches.

        A thread prepares `prefetch` batches ahead. The iterator's `state()` is what `resume` takes
        to go on from there.

        >>> import tabular as tb
        >>> batch = next(tb.Frame({"ids": [[7, 8], [9]]}).batches(2, pad=0))
        >>> batch["ids"].tolist(), batch["ids_mask"].tolist()
        ([[7, 8], [9, 0]], [[True, True], [True, False]])
        """
        from tabular.frame.batches import Batches
        from tabular.frame.collate import Collator

        return Batches(
            self._plan,
            Collator(self.schema, pad, pad_to, truncate, framework),
            size=size,
            shuffle=shuffle,
            seed=seed,
            epoch=epoch,
            shard=shard,
            drop_last=drop_last,
            even=even,
            buffer_rows=buffer_rows,
            ahead=prefetch,
            resume=resume,
        )

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """The rows as an Arrow stream. A query runs as the stream is read, and not before."""
        import pyarrow as pa

        from tabular.column.arrow import export_batch, schema_to_arrow
        from tabular.frame.batches import stream_batches

        stored = schema_to_arrow(self.schema)
        batches = (
            export_batch(batch, stored) for batch in stream_batches(self._plan) if len(batch)
        )
        reader = pa.RecordBatchReader.from_batches(stored, batches)
        return reader.__arrow_c_stream__(requested_schema)


class FrameExports(Exports):
    """What only rows in memory can."""

    @property
    def _batch(self) -> Batch:
        raise NotImplementedError

    def to_arrow(self) -> pa.Table:
        """A pyarrow table that shares the frame's memory where the layouts agree."""
        import pyarrow as pa

        from tabular.column.arrow import batch_to_arrow

        return pa.Table.from_batches([batch_to_arrow(self._batch, self.schema)])

    def to_pandas(self) -> Any:
        """A pandas copy. Integers with nulls stay integers, and a null does not become NaN."""
        from tabular.frame.pandas_frames import to_pandas

        return to_pandas(self._batch, self.schema)

    def to_xarray(self, dims: str | Sequence[str] | None = None) -> Any:
        """A copy as an `xarray.Dataset`, whose dimensions are the columns `dims`.

        Further names in `dims` are for the axes of tensor cells. A null, and a point of the grid
        that no row has, is NaN. Without `dims`, they are those that the frame was read with.

        >>> import tabular as tb
        >>> rain = tb.Frame({"day": [1, 1, 2], "site": [7, 8, 7], "mm": [0.5, 1.0, 2.0]})
        >>> rain.to_xarray(["day", "site"])["mm"].values.tolist()
        [[0.5, 1.0], [2.0, nan]]
        """
        return deferred("tabular_io.labelled.grid", "to_xarray")(self._batch, self.schema, dims)

    def to_numpy(self, *, structured: bool = False) -> Array:
        """A new matrix of the numbers, with a row for each row; or a structured array of anything.

        A null among numbers, or an integer that the matrix's dtype would round, is an error.

        >>> import tabular as tb
        >>> tb.Frame({"x": [1, 2], "y": [0.5, 1.5]}).to_numpy()
        array([[1. , 0.5],
               [2. , 1.5]])
        """
        from tabular.frame.matrices import as_matrix, as_records

        return as_records(self._batch) if structured else as_matrix(self._batch)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # Without this NumPy would iterate over the columns, and give the matrix transposed.
        if copy is False:
            raise ValueError("a frame cannot become an array without a copy")
        from tabular.frame.matrices import as_array

        return as_array(self._batch, dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        if function is np.may_share_memory:  # which scikit-learn asks of a frame with nulls too
            return False
        return call_on_arrays(function, arguments, named)

    def __dataframe__(self, nan_as_null: bool = False, allow_copy: bool = True) -> Any:
        """The dataframe interchange protocol, by which seaborn knows a frame."""
        return self.to_arrow().__dataframe__(nan_as_null, allow_copy)

    def __narwhals_dataframe__(self) -> Any:
        from tabular.frame.narwhals_adapter import NarwhalsFrame

        return NarwhalsFrame(self)

    def __reduce__(self) -> tuple[Any, ...]:
        from tabular.frame.pickling import reduce_frame

        return reduce_frame(self._batch, self.schema)

    def __copy__(self) -> Self:
        return self
