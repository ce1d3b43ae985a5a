"""The expression methods of `Series`: each runs `Expr`'s on a frame of the one column."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tabular.column import types
from tabular.errors import SchemaError
from tabular.plan.expr.constructors import col
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.suggestions import Suggesting, no_attribute
from tabular.plan.node_builder import varies_by_row

if TYPE_CHECKING:
    from tabular.frame.eager import Frame
    from tabular.frame.series import Series

_NAMESPACES = ("str", "dt", "list", "struct", "tensor", "bin", "image")
#: The verbs of a frame that change its rows, and so give a series again.
_VERBS = ("head", "tail", "slice", "sample", "reverse", "unique", "drop_nulls", "filter")
_TAKE_COLLECTIONS = [(name,) for name in ("is_in", "gather", "cut", "qcut")]
_TAKE_LISTS = [("replace",), ("replace_strict",)]


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._run((f"__{name}__",), *others)


class Computing(Suggesting):
    name: str

    def to_frame(self) -> Frame:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name in _VERBS:
            return lambda *args, **kwargs: getattr(self.to_frame(), name)(*args, **kwargs)[
                self.name
            ]
        if name.startswith("_") or not hasattr(Expr, name):
            raise no_attribute(self, name, Expr)
        return _Namespace(self, name) if name in _NAMESPACES else partial(self._run, (name,))

    def sort(self, *, descending: bool = False, nulls_last: bool = True) -> Series:
        """The values in order."""
        return self.to_frame().sort(self.name, descending=descending, nulls_last=nulls_last)[
            self.name
        ]

    def value_counts(
        self, *, name: str = "count", sort: bool = True, normalize: bool = False
    ) -> Frame:
        """How often each value occurs, or its `proportion`; always the commonest first."""
        if not normalize:
            return self.to_frame().value_counts(name=name)
        name = "proportion" if name == "count" else name
        return self.value_counts(name=name).with_columns(col(name) / col(name).sum())

    def hist(
        self,
        bins: Sequence[float] | None = None,
        *,
        bin_count: int | None = None,
        include_category: bool = True,
        include_breakpoint: bool = True,
    ) -> Frame:
        """A frame with a row for each bin of `Expr.hist`."""
        flags = {"include_category": include_category, "include_breakpoint": include_breakpoint}
        counts = self.to_frame().select(
            count=col(self.name).hist(bins, bin_count=bin_count, **flags)
        )
        return counts.unnest("count") if any(flags.values()) else counts

    def to_dummies(self, **options: Any) -> Frame:
        """`Frame.to_dummies` of this column."""
        return self.to_frame().to_dummies(**options)

    def describe(self) -> Frame:
        """`Frame.describe` of this column."""
        return self.to_frame().describe()

    def equals(self, other: Series) -> bool:
        """Whether the types and the values are the same, whatever the names."""
        is_series = isinstance(other, Computing)
        return is_series and self.to_frame().equals(other.alias(self.name).to_frame())

    def _run(self, path: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        frame = self.to_frame()
        of_cells = isinstance(frame.schema[self.name], types.TensorType)
        operands: dict[Any, Any] = dict(enumerate(args)) | kwargs
        for k, arg in operands.items():
            is_array = isinstance(arg, np.ndarray) and (isinstance(k, int) or k == "by")
            if not (isinstance(arg, Computing) or (is_array and not of_cells)):
                continue
            if path in _TAKE_LISTS and k != "default":
                operands[k] = list(operands[k])
            elif path not in _TAKE_COLLECTIONS:
                frame = frame.with_columns(**{f"{self.name}{k}": arg})
                operands[k] = col(f"{self.name}{k}")
        method: Any = reduce(getattr, path, col(self.name))
        expr = method(*[operands.pop(k) for k in range(len(args))], **operands)
        result = frame.select(expr)
        if result.width != 1:
            return result
        column = result[result.columns[0]]
        return column if varies_by_row(expr._bind(frame.schema)[0].term) else column[0]

    def __bool__(self) -> NoReturn:
        raise SchemaError("a series has no truth value; use any(), all() or len(), and & | ~")

    __array_priority__ = 100  # so that `array + series` is ours to work out
    __hash__ = None  # type: ignore[assignment]
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _operator, ["eq", "ne", "lt", "le", "gt", "ge"]
    )
    __add__, __radd__, __sub__, __rsub__ = map(_operator, ["add", "radd", "sub", "rsub"])
    __mul__, __rmul__, __pow__, __rpow__ = map(_operator, ["mul", "rmul", "pow", "rpow"])
    __truediv__, __rtruediv__, __matmul__ = map(_operator, ["truediv", "rtruediv", "matmul"])
    __floordiv__, __rfloordiv__, __mod__, __rmod__ = map(
        _operator, ["floordiv", "rfloordiv", "mod", "rmod"]
    )
    __and__, __or__, __xor__ = map(_operator, ["and", "or", "xor"])
    __rand__, __ror__, __rxor__ = map(_operator, ["rand", "ror", "rxor"])
    __neg__, __pos__, __invert__, __abs__ = map(_operator, ["neg", "pos", "invert", "abs"])


class _Namespace:
    def __init__(self, series: Computing, name: str) -> None:
        self._series, self._name = series, name

    def __getattr__(self, method: str) -> Any:
        getattr(getattr(col(""), self._name), method)  # raises if there is none
        if method == "json_decode":
            return self._json_decode
        return partial(self._series._run, (self._name, method))

    def __getitem__(self, key: Any) -> Any:
        return self._series._run((self._name, "__getitem__"), key)

    __iter__ = None

    def _json_decode(self, dtype: Any = None, *, strict: bool = True) -> Any:
        """Without a type, it takes the one that the JSON reader infers from all the rows."""
        if dtype is None:
            from tabular.frame.read_scan import scan

            text = col(self._series.name).str
            values = text._call("json.extract", "$", answer="json", matches="one", strict=strict)
            lines = self._series.to_frame().select(('{"v":' + values + "}\n").str.join()).item()
            source = io.BytesIO((lines or '{"v":null}').encode())
            dtype = scan(source, format="jsonl").schema["v"]
        return self._series._run(("str", "json_decode"), dtype, strict=strict)
