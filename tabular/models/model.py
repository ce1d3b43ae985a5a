"""`load_model`, and the `Model` that it gives."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tabular.column import Batch, Schema
from tabular.dtypes import DType
from tabular.errors import ComputeError, SchemaError, suggestion
from tabular.formats.storage.sources import find_input
from tabular.formats.storage.stores import StorageOptions, is_url
from tabular.frame.eager import Frame
from tabular.frame.series import Series
from tabular.functions.scalar.arguments import require_choice
from tabular.jit import Array
from tabular.models.call import CallOptions, ModelCall
from tabular.models.ports import Port, broadcast_scalars
from tabular.models.session import RuntimeSession
from tabular.plan.expr.base import Combined, ExprBase, as_expr, whole_number
from tabular.plan.expr.expression import Expr
from tabular.plan.terms import Term
from tabular.plan.user_calls import user_call
from tabular.tensors.from_host import as_tensor
from tabular.tensors.tensor import adopt

_COLUMN_BATCH_ROWS = 64


def load_model(path: str | os.PathLike[str], *, storage_options: StorageOptions = None) -> Model:
    """An ONNX model, to call on tensors or on columns. It needs the `models` extra.

    `path` may be a URL, with fsspec's `storage_options`, if the model has no side files.
    """
    if not isinstance(path, str | os.PathLike):
        raise SchemaError(f"load_model takes the path of a file, not a {type(path).__name__}")
    if isinstance(path, str) and is_url(path):
        return Model(RuntimeSession(find_input(path, storage_options)))
    return Model(RuntimeSession(os.path.expanduser(path)))


class Model:
    """An ONNX model, from `tb.load_model`."""

    def __init__(self, session: RuntimeSession) -> None:
        self._session = session

    @property
    def inputs(self) -> dict[str, Port]:
        """The `dtype` and `shape` of each input. A size that can vary is a name, or None."""
        return dict(self._session.inputs)

    @property
    def outputs(self) -> dict[str, Port]:
        """The `dtype` and `shape` of each output."""
        return dict(self._session.outputs)

    def __repr__(self) -> str:
        return f"Model({self.inputs} -> {self.outputs})"

    def __call__(
        self,
        /,
        *inputs: Any,
        output: str | Sequence[str] | None = None,
        batch_size: int | None = None,
        pad: Any = None,
        mask: Any = None,
        pool: Literal["mean", "first"] | None = None,
        **named: Any,
    ) -> Any:
        """The result: a tensor for tensors, an expression for expressions, a series for series.

        Inputs go in order, by name, or as one dict; a single number fills its whole input. Several
        outputs come as a dict or a struct, and `output` chooses among them. A null row stays null.

        Lists are filled out with `pad`, and the input that `mask` names is told which items are
        real. `pool` reduces an output that has a cell for each item to one cell for each row.
        """
        if mask is not None and not isinstance(mask, str):  # it is an input of that name
            named["mask"], mask = mask, None
        given = self._by_name(inputs, named, mask)
        wanted = self._chosen(output)
        if batch_size is not None and not whole_number("batch_size", batch_size):
            raise SchemaError("batch_size must be at least 1")
        if pool is not None:
            require_choice("pool", pool, ("mean", "first"))
        options = CallOptions(wanted, batch_size or _COLUMN_BATCH_ROWS, pad, mask, pool)
        if any(isinstance(value, Series) for value in given.values()):
            return self._on_series(given, options)
        if any(isinstance(value, ExprBase | str) for value in given.values()):
            return self._on_columns(given, options)
        if pad is not None or mask or pool:
            raise SchemaError("pad=, mask= and pool= are for a column of lists, not for tensors")
        return self._on_tensors(given, wanted, batch_size)

    def _by_name(
        self, inputs: Sequence[Any], named: Mapping[str, Any], mask: str | None
    ) -> dict[str, Any]:
        names = [name for name in self.inputs if name != mask]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            given = dict(inputs[0])
        elif len(inputs) > len(names):
            raise SchemaError(f"{len(inputs)} inputs were given, but the model takes {names}")
        else:
            given = dict(zip(names, inputs, strict=False))
        supplied = [*given, *named, *([] if mask is None else [mask])]
        for name in supplied:
            if name not in self.inputs:
                hint = suggestion(str(name), self.inputs)
                raise SchemaError(f"the model has no input {name!r}{hint}")
            if supplied.count(name) > 1:
                raise SchemaError(f"input {name!r} is given twice")
        if missing := [name for name in names if name not in supplied]:
            shown = ", ".join(f"{name!r} ({self.inputs[name]})" for name in missing)
            raise SchemaError(f"the model also needs {shown}")
        return {name: {**given, **named}[name] for name in names}

    def _chosen(self, output: str | Sequence[str] | None) -> list[str]:
        is_several = isinstance(output, Iterable | None) and not isinstance(output, str)
        names: list[Any] = list(output or self.outputs) if is_several else [output]
        for name in names:
            require_choice("output", name, self.outputs)
        return list(dict.fromkeys(names))

    def _array(self, name: str, value: Any) -> Array:
        if not isinstance(self.inputs[name].dtype, DType):
            return np.asarray(value, object)
        try:
            return as_tensor(value).numpy()
        except SchemaError as error:
            raise SchemaError(f"input {name!r}: {error}") from None

    def _on_tensors(self, given: Mapping[str, Any], wanted: list[str], size: int | None) -> Any:
        arrays = {name: self._array(name, value) for name, value in given.items()}
        batches = _split(arrays, size) if size else [arrays]
        runs = [self._session.run(broadcast_scalars(self.inputs, x), wanted) for x in batches]
        results = {}
        for name, parts in zip(wanted, zip(*runs, strict=True), strict=True):
            joined = _joined(name, parts, batches) if size else parts[0].copy()
            results[name] = joined if joined.dtype == object else adopt(joined)
        return results if len(results) > 1 else results[wanted[0]]

    def _on_columns(self, given: Mapping[str, Any], options: CallOptions) -> Expr:
        operands = {k: as_expr(x) for k, x in given.items() if isinstance(x, ExprBase | str)}
        constants = {k: self._array(k, x).copy() for k, x in given.items() if k not in operands}

        def build(*terms: Term) -> Term:
            kinds = {name: term.type for name, term in zip(operands, terms, strict=True)}
            return user_call(ModelCall(self._session, kinds, constants, options), *terms)

        text = f"model({', '.join(map(repr, operands.values()))})"
        return Expr(Combined(build, list(operands.values())), text)

    def _on_series(self, given: Mapping[str, Any], options: CallOptions) -> Series:
        series = {name: value for name, value in given.items() if isinstance(value, Series)}
        if len({len(each) for each in series.values()}) > 1:
            shown = " and ".join(f"{name!r} has {len(each)}" for name, each in series.items())
            raise SchemaError(f"the inputs must have as many rows, but {shown}")
        batch = Batch({name: each._column for name, each in series.items()})
        result = self._on_columns({**given, **{name: name for name in series}}, options)
        name = next(iter(series.values())).name
        return Frame._of(batch, Schema(batch.schema)).select(result.alias(name))[name]


def _rows(arrays: Mapping[str, Array]) -> int:
    counts = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(counts.values())) != 1:
        raise SchemaError(f"batch_size cuts inputs that have as many rows, but they have {counts}")
    return max(counts.values())


def _split(arrays: Mapping[str, Array], size: int) -> list[dict[str, Array]]:
    return [
        {name: x[start : start + size] if x.ndim else x for name, x in arrays.items()}
        for start in range(0, _rows(arrays) or 1, size)
    ]


def _joined(name: str, parts: Sequence[Array], batches: Sequence[Mapping[str, Array]]) -> Array:
    for part, batch in zip(parts, batches, strict=True):
        if part.shape != (_rows(batch), *parts[0].shape[1:]):
            raise ComputeError(
                f"output {name!r} has the shape {part.shape} for {_rows(batch)} rows, so its "
                "batches cannot be joined; leave out batch_size"
            )
    return np.concatenate(parts)
