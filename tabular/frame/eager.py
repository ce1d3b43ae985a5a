"""`Frame`: a table in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import compress, pairwise
from math import inf
from typing import TYPE_CHECKING, Any, Self, cast, overload

import numpy as np

from tabular.column import Batch, FixedColumn, ListColumn, Schema, types
from tabular.column.to_python import to_python
from tabular.devices import CPU, Device, get_device
from tabular.devices.pool import parallel_map
from tabular.dtypes import DataType, bool_, int64
from tabular.engine.device.residency import batch_device, column_device, common_device
from tabular.errors import SchemaError
from tabular.formats.limits import Limits
from tabular.frame.construction import as_column, build_batch
from tabular.frame.export import FrameExports
from tabular.frame.lazy import LazyFrame
from tabular.frame.series import Series
from tabular.frame.verbs import Columns, Verbs
from tabular.plan import nodes
from tabular.plan.expr.base import flattened, whole_number
from tabular.plan.expr.suggestions import suggests_keywords
from tabular.plan.node_builder import unused_name
from tabular.tensors.masks import is_masked_array
from tabular.tensors.tensor import Tensor

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice
    from tabular.formats.rejects import Reject
    from tabular.plan.expr.expression import Expr

_ROWS_AT_A_TIME = 4096
_REJECTS = {"file": types.string, "line": int64, "record": int64, "offset": int64}
_REJECTS |= {"reason": types.string, "data": types.binary}


class Frame(Verbs, FrameExports):
    """Named columns of one length. A frame never changes: each verb gives a new one.

    `data` is a dict of columns, a list of series or of rows as dicts, or a structured array; it
    is copied.
    An array with several axes becomes a tensor column. `schema` sets the types of some columns.

    >>> import numpy as np, tabular as tb
    >>> tb.Frame({"id": [1, None], "emb": np.ones((2, 3), np.float32)}).schema
    Schema({'id': int64, 'emb': float32[3]})
    """

    _plan: nodes.Source
    _rejects: Sequence[Reject] = ()

    @suggests_keywords
    def __init__(
        self,
        data: Any = None,
        schema: Mapping[str, DataType | str] | None = None,
        *,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(data, list) and data and all(isinstance(x, Series) for x in data):
            data = dict(zip(Schema((x.name, x.dtype) for x in data), data, strict=True))
        batch = build_batch(data, Schema(schema or {}))
        given = data.items() if isinstance(data, Mapping) else ()
        notes = {name: x.attrs for name, x in given if isinstance(x, Series) and x.attrs}
        if any(isinstance(x, Series) for _, x in given):
            batch = _moved(batch, CPU)
        self._plan = nodes.Source(batch, Schema(batch.schema, attrs, notes))

    @classmethod
    def _of(cls, batch: Batch, schema: Schema, rejects: Sequence[Reject] = ()) -> Self:
        self = cls.__new__(cls)
        self._plan, self._rejects = nodes.Source(batch, schema), rejects
        return self

    @classmethod
    def _run(
        cls,
        plan: nodes.Plan,
        optimise: bool = True,
        device: str | Device[Any] | None = None,
        memory_limit: int | str | None = None,
        cluster: ClusterChoice = None,
    ) -> Self:
        execute, dispatch = _engine()
        batch = dispatch.collect(plan, optimise, device, memory_limit, cluster)
        return cls._of(batch, plan.schema, execute.rejects_of(plan))

    def _then(self, plan: nodes.Plan) -> Self:
        batch = _engine()[1].collect_directly(plan)
        return self._run(plan) if batch is None else self._of(batch, plan.schema)

    @property
    def _batch(self) -> Batch:
        return self._plan.batch

    def lazy(self) -> LazyFrame:
        """The same rows as the start of a query, whose verbs are optimised together."""
        return LazyFrame._of(self._plan)

    @property
    def device(self) -> Device[Any]:
        """Where the rows are, and where the verbs run."""
        return batch_device(self._batch) or CPU

    def to(self, device: str | Device[Any]) -> Self:
        """The same rows on another device, such as `"cuda"`. Copies already there are reused."""
        return self._of(_moved(self._batch, get_device(device)), self.schema, self._rejects)

    def __len__(self) -> int:
        return len(self._batch)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.schema)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.height, self.width

    @property
    def rejects(self) -> Frame:
        """The records that `on_error="skip"` left out of the read that gave this frame."""
        return Frame([reject._asdict() for reject in self._rejects], _REJECTS)

    def estimated_size(self) -> int:
        """The bytes that the rows take."""
        return self._batch.nbytes

    def with_attrs(self, attrs: Mapping[str, Any], *, column: str | None = None) -> Self:
        """The frame with these notes added to its own, or to those of one column."""
        own, notes = self.schema.attrs, self.schema.column_attrs
        if column is None:
            own = {**own, **attrs}
        else:
            notes = {**notes, column: {**self[column].attrs, **attrs}}
        return self._of(self._batch, Schema(self.schema, own, notes))

    def with_columns(self, *exprs: Any, **named: Any) -> Self:
        """All the columns, with these added or put in the place of those of their names.

        A series, array or tensor given by name is a column of values, one for each row.
        """
        exprs = tuple(flattened(exprs))
        given: dict[str, Any] = {x.name: x for x in exprs if isinstance(x, Series)}
        given |= {
            name: x for name, x in named.items() if isinstance(x, Series | Tensor | np.ndarray)
        }
        if not given:
            return super().with_columns(*exprs, **named)
        formulas = [x for x in exprs if not isinstance(x, Series)]
        computed = super().with_columns(*formulas, **{k: named[k] for k in named if k not in given})
        columns = computed._batch.columns | {name: as_column(x) for name, x in given.items()}
        if odd := [name for name in given if len(columns[name]) != len(self)]:
            raise SchemaError(
                f"column {odd[0]!r} has {len(columns[odd[0]])} rows, but the frame has "
                f"{len(self)}; for one value in every row, use tb.lit"
            )
        series = [x for x in given.values() if isinstance(x, Series)]
        homes = batch_device(self._batch), *(column_device(x._column) for x in series)
        batch = _moved(Batch(columns, len(self)), common_device(*homes) or CPU)
        notes = computed.schema.column_attrs | {
            k: getattr(x, "attrs", {}) for k, x in given.items()
        }
        return self._of(batch, Schema(batch.schema, self.attrs, notes))

    def filter(self, *conditions: Any, **equalities: Any) -> Self:
        """The rows for which every condition is true. `name=value` asks for equality.

        A condition may also be a series, an array or a list with a flag for each row.
        """
        masks = {
            unused_name(f"mask{k}_", self.schema): x
            for k, x in enumerate(conditions)
            if _is_mask(x)
        }
        if not masks:
            return super().filter(*conditions, **equalities)
        flags = {name: Series(name, mask) for name, mask in masks.items()}
        others = [each for each in conditions if not _is_mask(each)]
        return self.with_columns(**flags).filter(*masks, *others, **equalities).select(self.columns)

    def __contains__(self, name: object) -> bool:
        return name in self.schema

    def __iter__(self) -> Iterator[Series]:
        return (self[name] for name in self.schema)

    @overload
    def __getitem__(self, key: str) -> Series: ...
    @overload
    def __getitem__(self, key: tuple[Any, ...]) -> Any: ...
    @overload
    def __getitem__(
        self, key: int | slice | list[str] | list[int] | np.ndarray | Series
    ) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        """A column by name; a frame by a list of names, or by rows: a slice, or their numbers.

        In `frame[rows, columns]`, columns go by name or position, and a slice of names includes
        its end. One row of one column is a value, and other rows of one column are a series.

        >>> import tabular as tb
        >>> frame = tb.Frame({"x": [10, 20], "y": [1, 2]})
        >>> frame[0, 1], frame[:, "x"].to_list(), frame[[1], :].to_dict()
        (1, [10, 20], {'x': [20], 'y': [2]})
        """
        if isinstance(key, tuple) and key and all(isinstance(name, str) for name in key):
            return self[:, list(key)]
        if isinstance(key, tuple) and len(key) == 2:
            return self._rows_and_columns(*key)
        if isinstance(key, slice) and str in (type(key.start), type(key.stop)):
            return self[:, key]
        if isinstance(key, str):
            self.schema.type_of(key)
            return Series(key, self._batch[key], attrs=self.schema.column_attrs.get(key))
        if isinstance(key, Series) and key.dtype is bool_:
            return self.filter(key)
        if isinstance(key, slice):
            rows = range(len(self))[key]
            return (
                self.slice(rows.start, len(rows)) if rows.step == 1 else self[np.array(rows, int)]
            )
        if isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            return self.select(key)
        return self._of(self._batch.take(self._row_numbers(key)), self.schema).to(self.device)

    def _rows_and_columns(self, rows: Any, columns: Any) -> Any:
        listed = rows if isinstance(rows, list | tuple) else [rows]
        if isinstance(rows, slice):
            listed = [rows.start, rows.stop]
        if any(isinstance(row, str | bool) for row in listed):
            raise SchemaError("in frame[rows, columns] the rows come first, and go by number")
        rows = list(rows) if isinstance(rows, tuple) else rows
        names = _column_names(self.schema, columns)
        if isinstance(columns, str | int | np.integer):
            return self[names[0]][rows]
        schema = self.schema.select(names)
        return self._of(self._batch.select(names), schema)[rows]

    def _row_numbers(self, key: Any) -> np.ndarray:
        rows = np.atleast_1d(key)
        if is_masked_array(rows) and np.ma.is_masked(rows):
            raise SchemaError("a row number cannot be masked")
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise SchemaError(
                "index a frame by names, a slice or row numbers; for a mask, use filter"
            )
        if len(outside := rows[(rows < -len(self)) | (rows >= len(self))]):
            raise IndexError(f"row {outside[0]} is outside a frame of {len(self)} rows")
        return rows.astype(np.int64) % max(len(self), 1)

    def get_column(self, name: str) -> Series:
        """`frame[name]`."""
        self.schema.type_of(name)
        return self[name]

    def to_series(self, index: int = 0) -> Series:
        """The column at a position."""
        return self[_column_names(self.schema, index)[0]]

    def hstack(self, columns: Frame | Sequence[Series]) -> Self:
        """The frame with more columns, of the same length and with new names."""
        added: list[Any] = list(columns) if isinstance(columns, Frame | list | tuple) else [columns]
        if not all(isinstance(column, Series) for column in added):
            raise SchemaError("hstack takes a frame or a list of series")
        Schema([*self.schema.items(), *((x.name, x.dtype) for x in added)])  # refuses a repeat
        return self.with_columns(*added) if self.width else type(self)(added)

    def vstack(self, other: Frame) -> Self:
        """The frame with the rows of another after its own; see `tb.concat`."""
        from tabular.frame.concatenation import concat

        frames: list[Any] = [self, other] if self.width else [other]
        return cast(Self, concat(frames))

    def to_dict(self, *, as_series: bool = False) -> dict[str, Any]:
        """Each column as a list of Python values, with None for a null; or as a series."""
        if as_series:
            return {column.name: column for column in self}
        return {name: to_python(column) for name, column in self._batch.columns.items()}

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each row as a dict."""
        return self.rows(named=True)

    def iter_rows(self, *, named: bool = False) -> Iterator[Any]:
        """Each row as a tuple, or as a dict if `named`."""
        for start in range(0, len(self), _ROWS_AT_A_TIME):
            batch = self._batch.slice(start, start + _ROWS_AT_A_TIME)
            rows = zip(*map(to_python, batch.columns.values()), strict=True)
            yield from (dict(zip(batch.columns, x, strict=True)) for x in rows) if named else rows

    def rows(self, *, named: bool = False) -> list[Any]:
        """Each row as a tuple, or as a dict if `named`."""
        return list(self.iter_rows(named=named))

    def row(self, index: int, *, named: bool = False) -> Any:
        """One row as a tuple, or as a dict if `named`."""
        values = {column.name: column[index] for column in self}
        return values if named else tuple(values.values())

    def item(self, row: int | None = None, column: int | str | None = None) -> Any:
        """The value in a row and a column, or that of a frame which has just one."""
        if row is not None or column is not None:
            return self[whole_number("row", row, -inf), column]
        if self.shape != (1, 1):
            raise SchemaError(f"item() needs one row and one column, but the shape is {self.shape}")
        return self.row(0)[0]

    def equals(self, other: Frame) -> bool:
        """Whether the names, types and values are the same, null equalling null and NaN NaN."""
        from tabular.frame.summaries import same_values

        alike = isinstance(other, Frame) and self.schema == other.schema and len(self) == len(other)
        return alike and same_values(self.to(CPU), other.to(CPU))

    def is_empty(self) -> bool:
        """Whether there are no rows."""
        return not len(self)

    def n_unique(self, subset: Columns | None = None) -> int:
        """The number of distinct rows, in these columns or in all."""
        return len(self.select(self._names(subset)).unique())

    def head(self, n: int = 5) -> Self:
        """The first `n` rows, or all but the last `-n`."""
        return self[: whole_number("n", n, -inf)]

    def tail(self, n: int = 5) -> Self:
        """The last `n` rows, or all but the first `-n`."""
        return self.slice(-n) if whole_number("n", n, -inf) < 0 else super().tail(n)

    def partition_by(self, *keys: Any, as_dict: bool = False, include_key: bool = True) -> Any:
        """A frame for each distinct value of these columns, in the order of their first rows.

        They come in a list, or with `as_dict` by the tuples of their keys.
        """
        row, names = unused_name("row", self.schema), self._names(list(keys))
        groups = self.with_row_index(row).group_by(names, maintain_order=True).agg(row).to(CPU)
        lists, kept = groups._batch[row], self if include_key else self.drop(names)
        assert isinstance(lists, ListColumn) and isinstance(lists.items, FixedColumn)
        rows, spans = lists.items.values.numpy(), pairwise(lists.offsets.numpy().tolist())
        parts = parallel_map(lambda span: kept[rows[slice(*span)]], spans)
        return dict(zip(groups.drop(row).rows(), parts, strict=True)) if as_dict else parts

    def null_count(self) -> Frame:
        """One row, with each column's number of nulls."""
        return Frame({column.name: [column.null_count()] for column in self})

    def describe(self) -> Frame:
        """A row for each column, with its type, counts, range and, of numbers, their spread."""
        from tabular.frame.summaries import describe

        return describe(self.to(CPU))

    def glimpse(self, *, max_items_per_column: int = 10) -> None:
        """Print a line for each column, with its name, its type and its first values.

        >>> import tabular as tb
        >>> tb.Frame({"id": [1, None], "model": ["mlp", "cnn"]}).glimpse()
        Rows: 2
        Columns: 2
        $ id     <int64> 1, null
        $ model <string> mlp, cnn
        """
        from tabular.frame.summaries import glimpse

        print(glimpse(self.head(max_items_per_column).to(CPU), len(self)))

    def corr(self, *, label: str | None = None) -> Frame:
        """Pearson's correlation of each pair of columns, over the rows where both have a value.

        `label` names a first column that says which column each row is for.
        """
        from tabular.frame.summaries import correlate

        return correlate(self.to(CPU), label)

    def transpose(
        self,
        *,
        include_header: bool = False,
        header_name: str = "column",
        column_names: str | Iterable[str] | None = None,
    ) -> Frame:
        """A column for each row. The columns must have a type in common.

        `column_names` are the new names, or the column that has them.

        >>> import tabular as tb
        >>> runs = tb.Frame({"run": ["a", "b"], "loss": [0.5, 0.25], "steps": [3, 4]})
        >>> runs.transpose(include_header=True, column_names="run").to_dict()
        {'column': ['loss', 'steps'], 'a': [0.5, 3.0], 'b': [0.25, 4.0]}
        """
        from tabular.frame.reshaping import transpose

        header = header_name if include_header else None
        wide = transpose(self.to(CPU), header, column_names)
        return wide if self.device is CPU else wide.to(self.device)

    def to_dummies(
        self,
        columns: Columns | None = None,
        *,
        separator: str = "_",
        drop_first: bool = False,
        drop_nulls: bool = False,
    ) -> Frame:
        """One-hot encoding: in place of these columns, or all, one of uint8 for each value.

        `drop_first` leaves out the value that comes first.

        >>> import tabular as tb
        >>> tb.Frame({"pet": ["dog", "cat", None]}).to_dummies().to_dict()
        {'pet_cat': [0, 1, 0], 'pet_dog': [1, 0, 0], 'pet_null': [0, 0, 1]}
        """
        from tabular.frame.reshaping import to_dummies

        wide = to_dummies(self.to(CPU), self._names(columns), separator, drop_first, drop_nulls)
        return wide.to(self.device)

    def pivot(
        self,
        on: Columns,
        *,
        index: Columns | None = None,
        values: Columns | None = None,
        aggregate_function: str | Expr | None = None,
        sort_columns: bool = False,
        limits: Limits | None = None,
    ) -> Frame:
        """A column for each distinct value of `on`, and a row for each distinct `index`.

        Several rows for one cell are an error, unless `aggregate_function` reduces them:
        "sum", "mean", "min", "max", "median", "first", "last", "count", "len", or an aggregate
        of `tb.element()`. More columns than `limits` allow, by default 100,000, are an error.

        >>> import tabular as tb
        >>> long = tb.Frame({"run": [1, 1, 2], "of": ["acc", "loss", "acc"], "x": [0.5, 2.0, 0.75]})
        >>> long.pivot("of", index="run").to_dict()
        {'run': [1, 2], 'acc': [0.5, 0.75], 'loss': [2.0, None]}
        """
        from tabular.frame.pivot import pivot

        wide = pivot(self.to(CPU), on, index, values, aggregate_function, sort_columns, limits)
        return wide.to(self.device)

    def __repr__(self) -> str:
        from tabular.frame.display import render_table

        return render_table(self._batch)

    def _repr_html_(self) -> str:
        from tabular.frame.display import render_html

        return render_html(self._batch)


def select(*exprs: Any, **named: Any) -> Frame:
    """A frame of expressions that read no column.

    >>> import tabular as tb
    >>> tb.select(n=tb.int_range(1, 4)).to_dict()
    {'n': [1, 2, 3]}
    """
    return Frame().select(*exprs, **named)


@cache
def _engine() -> tuple[Any, Any]:
    """The modules that run a plan, which a frame that is only read and shown does not need."""
    from tabular.engine import execute
    from tabular.frame import dispatch

    return execute, dispatch


def _moved(batch: Batch, device: Device[Any]) -> Batch:
    if all(column_device(column) is device for column in batch.columns.values()):
        return batch
    from tabular.engine.device.residency import transfer_batch

    return transfer_batch(batch, device)


def _column_names(schema: Schema, key: Any) -> list[str]:
    """The columns meant by a name, a position, a slice or a list of either, or a flag for each."""
    names = list(schema)

    def position(column: Any) -> int:
        if isinstance(column, str):
            schema.type_of(column)
            return names.index(column)
        if isinstance(column, bool) or not isinstance(column, int | np.integer):
            raise SchemaError(f"a column goes by its name or its position, not by {column!r:.60}")
        if not -len(names) <= column < len(names):
            raise IndexError(f"column {column} is outside a frame of {len(names)} columns")
        return int(column)

    if isinstance(key, slice):
        start, stop = (position(x) if isinstance(x, str) else x for x in (key.start, key.stop))
        if isinstance(key.stop, str):
            stop = stop + 1 if (key.step or 1) > 0 else stop - 1 if stop else None
        return names[start : stop : key.step]
    several = isinstance(key, list | tuple | range | np.ndarray | Series)
    columns = list(key) if several else [key]
    if several and columns and all(isinstance(flag, bool | np.bool_) for flag in columns):
        if len(columns) != len(names):
            raise SchemaError(f"there are {len(names)} columns, but {len(columns)} flags")
        return list(compress(names, columns))
    return [names[position(column)] for column in columns]


def _is_mask(value: Any) -> bool:
    is_flags = (
        isinstance(value, list)
        and value
        and all(isinstance(x, bool | np.bool_ | None) for x in value)
    )
    return bool(is_flags) or isinstance(value, Series | Tensor | np.ndarray)


def batch_function(
    function: Callable[[Frame], Frame], source: Schema, result: Schema
) -> Callable[[Batch], Batch]:
    """A user's function of frames as one of batches, checking what it gives."""

    def mapped(batch: Batch) -> Batch:
        frame = function(Frame._of(batch, source))
        if not isinstance(frame, Frame) or frame.schema != result:
            found = frame.schema if isinstance(frame, Frame) else f"a {type(frame).__name__}"
            raise SchemaError(
                f"map_batches expected a frame with {result}, but got {found}; pass schema="
            )
        return frame.to(CPU)._batch

    return mapped
