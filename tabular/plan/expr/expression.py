"""`Expr`: a formula over the columns of a frame."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import require_choice
from tabular.plan import calls, coercion
from tabular.plan.expr.aggregate_methods import Aggregates
from tabular.plan.expr.arithmetic_methods import ArithmeticMethods
from tabular.plan.expr.base import ExprBase, Named, as_expr, bind_each, flattened, whole_number
from tabular.plan.expr.function_methods import FunctionMethods
from tabular.plan.expr.namespaces.namespace import NameNamespace
from tabular.plan.expr.window_methods import WindowMethods
from tabular.plan.terms import Term

if TYPE_CHECKING:
    from tabular.plan.expr.namespaces.bin_namespace import BinaryNamespace
    from tabular.plan.expr.namespaces.dt_namespace import TemporalNamespace
    from tabular.plan.expr.namespaces.image_namespace import ImageNamespace
    from tabular.plan.expr.namespaces.list_namespace import ListNamespace
    from tabular.plan.expr.namespaces.str_namespace import StringNamespace
    from tabular.plan.expr.namespaces.struct_namespace import StructNamespace
    from tabular.plan.expr.namespaces.tensor_namespace import TensorNamespace

_REFUSE: Any = object()
_BOUND_TESTS = {"both": (">=", "<="), "left": (">=", "<"), "right": (">", "<="), "none": (">", "<")}


class Expr(ArithmeticMethods, FunctionMethods, Aggregates, WindowMethods):
    """A formula over columns, begun by `tb.col` or `tb.lit`. A frame checks its types.

    >>> import tabular as tb
    >>> bmi = tb.col("kg") / tb.col("m") ** 2
    >>> tb.Frame({"kg": [80, None], "m": [2.0, 1.5]}).select(bmi=bmi).to_dict()
    {'bmi': [20.0, None]}
    """

    def alias(self, name: builtins.str) -> Expr:
        """Name the result."""
        if not isinstance(name, str):
            raise SchemaError(f"a column's name must be a string, not {name!r}")
        return Expr(
            lambda schema: [Named(name, each.term) for each in self._bind(schema)],
            f"{self._text}.alias({name!r})",
        )

    def hash(self, seed: int = 0) -> Expr:
        """A uint64 for each value, a null too, that is the same in each release and on any machine.

        It is XXH64 of canonical bytes, so equal numbers hash alike whatever their types.

        >>> import tabular as tb
        >>> tb.Frame({"id": ["abc"]}).select(tb.col("id").hash()).item() == 0x44BC2CF5AD770999
        True
        """
        number = whole_number("seed", seed)
        return self._derive("hash", lambda x: calls.function("hash.xxh64", x, seed=number))

    def bitwise_count_ones(self) -> Expr:
        """The number of set bits of an integer."""
        return self._derive("bitwise_count_ones", lambda x: calls.function("number.count_ones", x))

    def bitwise_count_zeros(self) -> Expr:
        """The number of clear bits of an integer, at its own width."""
        return (~self).bitwise_count_ones()

    def exclude(self, *columns: Any) -> Expr:
        """Leave these names, types or selectors out of the columns that this stands for."""
        given = list(flattened(columns))

        def bind(schema: Any) -> Any:
            kinds = [x for x in given if isinstance(x, DataType)]
            names = [x for x in given if not isinstance(x, DataType)]
            excluded = {named.name for named in bind_each(schema, names)}
            excluded |= {name for name, kind in schema.items() if kind in kinds}
            return [named for named in self._bind(schema) if named.name not in excluded]

        return Expr(bind, f"{self!r}.exclude({', '.join(map(repr, columns))})")

    def cast(self, dtype: DataType | builtins.str | type, *, strict: bool = True) -> Self:
        """Convert to another type. A float loses its fraction on the way to an integer.

        For a tensor column, a dtype is that of its cells.

        A value that is out of range or cannot be parsed raises, or with `strict=False` is null.

        >>> import tabular as tb
        >>> tb.Frame({"x": ["7", "300"]}).select(tb.col("x").cast(tb.int8, strict=False)).to_dict()
        {'x': [7, None]}
        """
        kind = types.as_type(dtype)

        def build(term: Term) -> Term:
            if isinstance(term.type, types.TensorType) and isinstance(kind, DType):
                return calls.cast(term, types.TensorType(kind, term.type.shape), strict)
            return calls.cast(term, kind, strict)

        return self._derive("cast", build)

    def is_null(self) -> Self:
        """Whether the value is missing. NaN is not."""
        return self._derive("is_null", calls.is_null)

    def is_not_null(self) -> Self:
        """Whether there is a value."""
        return self._derive("is_not_null", calls.is_not_null)

    def is_not_nan(self) -> Self:
        """Whether this is not NaN; null for a null."""
        return ~self.is_nan()

    def fill_null(
        self, value: Any = None, strategy: builtins.str | None = None, limit: int | None = None
    ) -> Self:
        """Replace missing values with `value`, or by a strategy.

        The strategies are "forward" and "backward", for at most `limit` rows, and "min", "max",
        "mean", "zero" and "one". NaN is a float, not a missing value, so it stays; see `fill_nan`.

        >>> import tabular as tb
        >>> runs = tb.Frame({"loss": [0.5, None, float("nan")]})
        >>> runs.select(tb.col("loss").fill_null(0.0)).to_dict()
        {'loss': [0.5, 0.0, nan]}
        """
        if (value is None) == (strategy is None):
            raise SchemaError("fill_null takes either a value or a strategy")
        if strategy in ("forward", "backward"):
            return self.forward_fill(limit) if strategy == "forward" else self.backward_fill(limit)
        if strategy is not None:
            values = {
                "min": self.min(),
                "max": self.max(),
                "mean": self.mean(),
                "zero": 0,
                "one": 1,
            }
            if strategy not in values:
                hint = suggestion(strategy, ["forward", "backward", *values])
                raise SchemaError(f"no strategy {strategy!r}{hint}")
            value = values[strategy]
        return self._derive(
            "fill_null", lambda *both: calls.coalesce(*coercion.coerce_to_column(*both)), value
        )

    def fill_nan(self, value: Any) -> Self:
        """Replace NaN with `value`, which may be None."""
        return self._derive(
            "fill_nan", lambda x, fill: calls.choose(calls.apply("isnan", x), fill, x), value
        )

    def is_between(self, lower_bound: Any, upper_bound: Any, closed: builtins.str = "both") -> Self:
        """Whether this lies between the bounds; `closed` is "both", "left", "right" or "none".

        A string is text here, so name a column with `tb.col`.
        """
        require_choice("closed", closed, _BOUND_TESTS)
        above, below = _BOUND_TESTS[closed]
        return self._compare(above, lower_bound) & self._compare(below, upper_bound)

    def is_in(self, values: Iterable[Any] | Expr) -> Self:
        """Whether this is one of the values, or is in a list column's row; null for a null."""
        if isinstance(values, ExprBase):
            from tabular.plan.sequence_terms import is_in_list

            return self._derive("is_in", is_in_list, values)
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise SchemaError(f"is_in takes a collection; write [{values!r}]")
        present = [value for value in values if value is not None]
        return self._derive("is_in", lambda x: calls.is_among(x, present))

    def clip(self, lower_bound: Any = None, upper_bound: Any = None) -> Self:
        """Pull values that are outside the bounds to the nearer one. NaN stays."""

        def build(term: Term, lower: Term, upper: Term) -> Term:
            if isinstance(term.type, types.TensorType):
                for name, bound in (("maximum", lower), ("minimum", upper)):
                    term = term if bound.type is types.null else calls.apply(name, term, bound)
                return term
            term, lower, upper = coercion.coerce_to_column(term, lower, upper)
            term = calls.choose(calls.compare("<", term, lower), lower, term)
            above = calls.compare(">", term, upper)
            if getattr(term.type, "is_float", False):
                above = calls.all_of([above, calls.negate(calls.apply("isnan", term))])
            return calls.choose(above, upper, term)

        return self._derive("clip", build, *(as_expr(x) for x in (lower_bound, upper_bound)))

    def replace(self, old: Any, new: Any = None) -> Self:
        """Replace `old` with `new`, or the keys of a mapping with its values; keep the others."""
        return self.replace_strict(old, new, default=self)

    def replace_strict(
        self, mapping: Any, new: Any = None, *, default: Any = _REFUSE, return_dtype: Any = None
    ) -> Self:
        """Replace the values that are keys of `mapping`, and all others with `default`.

        With no default, any other value is an error, and a null stays null. As in `replace`, the
        old values and the `new` may also be given apart.
        """
        if not isinstance(mapping, Mapping):
            olds = mapping if isinstance(mapping, list | tuple) else [mapping]
            news = new if isinstance(new, list | tuple) else [new] * len(olds)
            if len(news) != len(olds):
                raise SchemaError(f"cannot replace {len(olds)} values with {len(news)}")
            mapping = dict(zip(olds, news, strict=True))

        def build(term: Term, rest: Term) -> Term:
            if default is _REFUSE:
                is_known = calls.is_among(term, [key for key in mapping if key is not None])
                reason = "a value is not a key of the mapping; add it, or pass default="
                term = calls.refusing(term, calls.negate(is_known), reason)
            return coercion.replace_values(term, mapping, rest)

        replaced = self._derive("replace", build, None if default is _REFUSE else default)
        return replaced if return_dtype is None else replaced.cast(return_dtype)

    def pipe(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`function(self, *args, **kwargs)`, to keep a chain of methods going."""
        return function(self, *args, **kwargs)

    @property
    def name(self) -> NameNamespace:
        """Methods that rename the result."""
        return NameNamespace(self)

    @property
    def str(self) -> StringNamespace:
        """Methods of text."""
        from tabular.plan.expr.namespaces.str_namespace import StringNamespace

        return StringNamespace(self)

    @property
    def dt(self) -> TemporalNamespace:
        """Methods of dates, times, timestamps and durations."""
        from tabular.plan.expr.namespaces.dt_namespace import TemporalNamespace

        return TemporalNamespace(self)

    @property
    def list(self) -> ListNamespace:
        """Methods of the list in each row."""
        from tabular.plan.expr.namespaces.list_namespace import ListNamespace

        return ListNamespace(self)

    @property
    def struct(self) -> StructNamespace:
        """Methods of the struct in each row."""
        from tabular.plan.expr.namespaces.struct_namespace import StructNamespace

        return StructNamespace(self)

    @property
    def tensor(self) -> TensorNamespace:
        """Methods of the tensor in each row."""
        from tabular.plan.expr.namespaces.tensor_namespace import TensorNamespace

        return TensorNamespace(self)

    @property
    def bin(self) -> BinaryNamespace:
        """Methods of bytes."""
        from tabular.plan.expr.namespaces.bin_namespace import BinaryNamespace

        return BinaryNamespace(self)

    @property
    def image(self) -> ImageNamespace:
        """Methods that decode and encode images."""
        from tabular.plan.expr.namespaces.image_namespace import ImageNamespace

        return ImageNamespace(self)
