"""The methods of `Expr` that call a user's Python function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.formats.protocol import deferred
from tabular.plan.expr.base import ExprBase, whole_number
from tabular.plan.user_calls import user_call


class FunctionMethods(ExprBase):
    def map_batches(
        self,
        function: Callable[[Any], Any],
        return_dtype: DataType | str | type,
        batch_size: int | None = None,
    ) -> Self:
        """Call a function with a series of at most `batch_size` rows at a time, on any thread.

        It gives a value for each row, as a series, an array, a tensor or a list; or for a struct,
        as a frame or a dict of those. It sees the nulls. Unlike in Polars, it never gets the whole
        column or group, so a row's value must not depend on the other rows.

        >>> import numpy as np, tabular as tb
        >>> sinc = tb.col("x").map_batches(lambda x: np.sinc(x.to_numpy()).round(2), tb.float64)
        >>> tb.Frame({"x": [0.0, 0.5]}).select(sinc).to_dict()
        {'x': [1.0, 0.64]}
        """
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        return self._map("map_batches", "BatchFunction", function, return_dtype, size, False)

    def map_elements(
        self,
        function: Callable[[Any], Any],
        return_dtype: DataType | str | type,
        *,
        skip_nulls: bool = True,
    ) -> Self:
        """Call a function with each value, on any thread. A null stays null if `skip_nulls`.

        For several columns, pass a struct, which arrives as a dict.

        >>> import tabular as tb
        >>> echo = tb.struct("word", "n").map_elements(lambda row: row["word"] * row["n"], str)
        >>> tb.Frame({"word": ["ha", "o"], "n": [2, 3]}).select(echo=echo).to_dict()
        {'echo': ['haha', 'ooo']}
        """
        return self._map(
            "map_elements", "ElementFunction", function, return_dtype, None, skip_nulls
        )

    def _map(self, label: str, form: str, function: Any, dtype: Any, *options: Any) -> Self:
        if not callable(function):
            raise SchemaError(f"{label} takes a function, not {function!r:.60}")
        # It hands a `Series` to the function, and so lives beside that.
        make = deferred("tabular.frame.python_functions", form)
        return self._derive(
            label, partial(user_call, make(function, types.as_type(dtype), *options))
        )
