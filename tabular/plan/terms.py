"""Typed expression trees. An `Expr` becomes terms when it meets a schema; SQL builds them directly.

Terms are immutable and compare by structure. Build them with `calls`, `aggregate_terms` and
`window_terms`, which check the types.
"""

from __future__ import annotations

import builtins
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter, eq, is_
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from tabular.caching import cached_property
from tabular.column import Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.column.types import is_text
from tabular.devices.stack import SHORT_CHAIN, Link, recursive
from tabular.dtypes import DataType, DType, float64
from tabular.errors import LimitError
from tabular.functions.aggregate.definition import AGGREGATES, Accumulator, Aggregate
from tabular.functions.scalar.definition import FUNCTIONS, Function
from tabular.functions.scalar.fused import Fused, probe
from tabular.functions.window.definition import WINDOW_FUNCTIONS, WindowFunction
from tabular.records import frozen

if TYPE_CHECKING:
    from tabular.functions.scalar.temporal.periods import CalendarDistance, Hopping

Options: TypeAlias = tuple[tuple[str, Any], ...]
T = TypeVar("T")

#: The most levels that a term or a plan may have.
MAX_DEPTH = 20_000
_LARGEST_LOOP = 128
# Python can be left to recurse through a term of this depth.
_SHALLOW = 8
# A set of names in every partial sum of n columns would take memory in n squared.
_MOST_COLUMNS_STORED = 64


@frozen(eq=False)
class Term:
    type: DataType

    reads_columns: ClassVar[bool] = True
    #: Whether some call in this reads no column, and so could be computed once.
    has_constant_call: ClassVar[bool] = False
    #: Whether this is too much for one loop to compile quickly, so that its children get their own.
    is_large: ClassVar[bool] = False
    #: Whether some value could make this raise, so that it must not see rows it was not given.
    can_fail: ClassVar[bool] = False
    #: The number of terms on the longest path from here to a leaf.
    depth: ClassVar[int]
    _size: ClassVar[int]
    #: Whether `columns` has to be found by a walk.
    _is_wide: ClassVar[bool] = False
    _classes: ClassVar[frozenset[builtins.type[Term]]]
    _identity: ClassVar[tuple[Any, ...]]
    _hash: ClassVar[int]

    def __init_subclass__(cls) -> None:
        cls._classes = frozenset([cls])

    @property
    def children(self) -> tuple[Term, ...]:
        return ()

    def map_children(self, change: Callable[[Term], Term]) -> Term:
        """The same term over changed children, whose types must stay as they are."""
        return self

    def __post_init__(self) -> None:
        # Worked out as the tree grows, so that no question about it has to recurse.
        size, depth, can_fail, classes = 1, 0, self.fails_itself, self._classes
        is_wide = has_constant_call = False
        columns: frozenset[str] = frozenset()
        children = self.children
        for child in children:
            size, can_fail = size + child._size, can_fail or child.can_fail
            classes = child._classes if classes <= child._classes else classes | child._classes
            depth = child.depth if child.depth > depth else depth
            has_constant_call = has_constant_call or child.has_constant_call
            if is_wide or child._is_wide or len(read := child.columns) > _MOST_COLUMNS_STORED:
                is_wide = True
            elif read:
                columns = columns | read if columns else read
        if depth >= MAX_DEPTH:
            raise LimitError(f"this expression is more than {MAX_DEPTH:,} operations deep")
        state, identity, is_large = self.__dict__, self._identify(), size > _LARGEST_LOOP
        if not is_wide:
            state["columns"] = columns
        # The classes have the usual answers, so that most terms need only a small dictionary.
        if not (is_wide or columns):
            state["reads_columns"] = False
            has_constant_call = has_constant_call or type(self) is Call
        if has_constant_call or can_fail or is_large or is_wide:
            state["has_constant_call"], state["can_fail"] = has_constant_call, can_fail
            state["is_large"], state["_is_wide"] = is_large, is_wide
        state["_size"], state["depth"] = 1 + len(children) if is_large else size, depth + 1
        state["_classes"], state["_identity"], state["_hash"] = classes, identity, hash(identity)
        if depth > SHORT_CHAIN:
            state["_link"] = Link(identity)

    @cached_property
    def columns(self) -> frozenset[str]:
        """The names of the columns that this reads."""
        parts = inputs_first(self, lambda part: part.children if part._is_wide else ())
        return frozenset().union(*[part.columns for part in parts if not part._is_wide])

    @property
    def fails_itself(self) -> bool:
        """Whether this can raise even though its children do not."""
        return False

    def _identify(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__match_args__])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)) or self._hash != other._hash:
            return False
        if self._identity is other._identity:
            return True
        if not (eq if self.depth <= _SHALLOW else _deep_eq)(self._identity, other._identity):
            return False
        vars(other)["_identity"] = self._identity  # so that shared parts are compared once
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        if self.depth <= _SHALLOW:
            # The hashes of strings differ from one process to the next.
            return type(self), tuple(getattr(self, part.name) for part in fields(self))
        # As a list in which children are positions, since pickle would recurse through them.
        order = inputs_first(self, attrgetter("children"))
        positions = {part: Ref(part.type, str(k)) for k, part in enumerate(order)}
        return _link_terms, ([part.map_children(positions.__getitem__) for part in order],)


_deep_eq = recursive(eq)


def _link_terms(unlinked: list[Term]) -> Term:
    linked: dict[Term, Term] = {}
    for k, part in enumerate(unlinked):
        term = linked[Ref(part.type, str(k))] = part.map_children(linked.__getitem__)
    return term


class _Leaf(Term):
    """A term with no children. These are the most common, so they keep little of their own."""

    depth = _size = 1


@frozen(eq=False)
class Ref(_Leaf):
    """A column of the input."""

    name: str

    def __init__(self, type: DataType, name: str) -> None:
        self.__dict__.update(type=type, name=name)
        self.__post_init__()

    def __post_init__(self) -> None:
        state = self.__dict__
        state["_identity"] = identity = tuple(state.values())
        state["_hash"], state["columns"] = hash(identity), frozenset([self.name])


@frozen(eq=False)
class Const(_Leaf):
    """One value, given as a column of one row or else as a Python value that its type holds.

    A `weak` one adapts to the type that it meets.
    """

    weak: bool

    reads_columns = False
    columns = frozenset()

    def __init__(
        self, kind: DataType, column: Column | None, weak: bool = False, value: Any = None
    ) -> None:
        state = self.__dict__
        state["type"], state["weak"] = kind, weak
        state["value" if column is None else "column"] = value if column is None else column
        state["_identity"] = identity = self._identify()
        state["_hash"] = hash(identity)

    @cached_property
    def column(self) -> Column:
        return from_python([self.value], self.type)

    @cached_property
    def value(self) -> Any:
        return to_python(self.column)[0]

    def _identify(self) -> tuple[Any, ...]:
        if has_plain_values(self.type):
            return self.type, self.weak, self.value
        if self.type is float64 and self.value is not None:
            return self.type, self.weak, struct.pack("d", self.value)
        if isinstance(self.column, FixedColumn) and not self.column.null_count:
            return self.type, self.weak, self.column.values.numpy().tobytes()
        return self.type, self.weak, repr(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self.type, self.column, self.weak)


def has_plain_values(kind: DataType) -> bool:
    """Whether two values of a type are the same just if they are equal in Python."""
    if isinstance(kind, DType):
        return kind.is_integer or kind.is_bool
    return kind is types.string or kind is types.null or isinstance(kind, types.Decimal)


@frozen(eq=False)
class Call(Term):
    """A function of each row: an op, a declared scalar function, or one of `calls.SPECIAL`."""

    function: str
    arguments: tuple[Term, ...]
    options: Options = ()

    def __init__(
        self, type: DataType, function: str, arguments: tuple[Term, ...], options: Options = ()
    ) -> None:
        # Calls are so many that they repay an initialiser of their own.
        self.__dict__.update(type=type, function=function, arguments=arguments, options=options)
        self.__post_init__()

    @property
    def children(self) -> tuple[Term, ...]:
        return self.arguments

    @cached_property
    def declaration(self) -> Function | None:
        """None for an op or a special call."""
        return FUNCTIONS.get(self.function) if "." in self.function else None

    @cached_property
    def fused_form(self) -> Fused | None:
        """That of a declared function, if it has one for these types."""
        declared = self.declaration
        if declared is None or declared.lower is None:
            return None
        return probe(declared.lower, tuple([x.type for x in self.arguments]), self.options)

    @property
    def fails_itself(self) -> bool:
        if "." not in self.function or (declared := self.declaration) is None:
            return False
        if form := self.fused_form:
            return form.fits is not None and ("strict", False) not in self.options
        if callable(declared.can_fail):
            return declared.can_fail(*(x.type for x in self.arguments))
        return declared.can_fail or ("strict", True) in self.options

    def _identify(self) -> tuple[Any, ...]:
        return self.type, self.function, self.arguments, self.options

    def map_children(self, change: Callable[[Term], Term]) -> Term:
        arguments = tuple(map(change, self.arguments))
        if all(map(is_, arguments, self.arguments)):
            return self
        return Call(self.type, self.function, arguments, self.options)


@frozen(eq=False)
class Reduce(Term):
    """An aggregate of the rows of a group for which `where` holds."""

    function: str
    arguments: tuple[Term, ...]
    options: Options = ()
    where: Term | None = None

    def __init__(
        self,
        type: DataType,
        function: str,
        arguments: tuple[Term, ...],
        options: Options = (),
        where: Term | None = None,
    ) -> None:
        self.__dict__.update(
            type=type, function=function, arguments=arguments, options=options, where=where
        )
        self.__post_init__()

    @property
    def children(self) -> tuple[Term, ...]:
        return self.arguments if self.where is None else (*self.arguments, self.where)

    @cached_property
    def declaration(self) -> Aggregate:
        return AGGREGATES[self.function](**dict(self.options))

    @property
    def argument_types(self) -> list[DataType]:
        return [argument.type for argument in self.arguments]

    @cached_property
    def accumulator(self) -> Accumulator | None:
        """None if the aggregate needs its group's rows at hand."""
        return self.declaration.accumulator(*self.argument_types)

    @cached_property
    def streaming_accumulator(self) -> Accumulator | None:
        """As `accumulator`, for a pipeline, whose states can also hold text."""
        if self.accumulator or not (self.arguments and is_text(self.arguments[0].type)):
            return self.accumulator
        return self.declaration.text_accumulator(*self.argument_types)

    def map_children(self, change: Callable[[Term], Term]) -> Reduce:
        arguments, where = tuple(map(change, self.arguments)), self.where and change(self.where)
        if where is self.where and all(map(is_, arguments, self.arguments)):
            return self
        return replace(self, arguments=arguments, where=where)


class SortKey(NamedTuple):
    term: Term
    descending: bool = False
    nulls_last: bool = True


class Extent(NamedTuple):
    """The rows that a window aggregate sees, from `start` to `end` relative to the current one.

    None is unbounded and a negative distance looks back. A distance counts `rows`, `groups` of
    rows that tie in the order, or for a `range` the ticks of the one order key, or steps of a
    calendar from it.
    """

    unit: str
    start: float | CalendarDistance | None
    end: float | CalendarDistance | None
    #: With fewer values the result is null. Only for an aggregate with an accumulator.
    least: int = 0
    #: SQL's EXCLUDE: "current row", "group" or "ties".
    exclude: str = ""
    #: Windows of time in the place of frames. A partition's first row gets a list of their results.
    hopping: Hopping | None = None


@frozen(eq=False)
class Window(Term):
    """A value for each row, computed from the rows of its partition in order.

    `function` is an aggregate, which sees the whole partition unless there is an `extent`,
    or a window function. Without `order_by`, and among ties, rows keep their order.
    """

    function: str
    arguments: tuple[Term, ...]
    options: Options = ()
    where: Term | None = None
    partition_by: tuple[Term, ...] = ()
    order_by: tuple[SortKey, ...] = ()
    extent: Extent | None = None

    @property
    def children(self) -> tuple[Term, ...]:
        where = () if self.where is None else (self.where,)
        return (*self.arguments, *where, *self.partition_by, *(key.term for key in self.order_by))

    @cached_property
    def declaration(self) -> WindowFunction | None:
        """None for an aggregate."""
        declared = WINDOW_FUNCTIONS.get(self.function)
        return declared(**dict(self.options)) if declared else None

    def as_aggregate(self) -> Reduce:
        return Reduce(self.type, self.function, self.arguments, self.options, self.where)

    def map_children(self, change: Callable[[Term], Term]) -> Window:
        return replace(
            self,
            arguments=tuple(map(change, self.arguments)),
            where=self.where and change(self.where),
            partition_by=tuple(map(change, self.partition_by)),
            order_by=tuple(key._replace(term=change(key.term)) for key in self.order_by),
        )


@frozen(eq=False)
class Items(_Leaf):
    """The items of a list that is computed once for a group, as rows; see `sequence_terms`."""

    lists: Term
    #: The method that made it, for messages.
    label: str


@frozen()
class Lambda:
    """An option of a higher-order function: a term of that call's arguments, by their positions.

    It reads no column of the plan. `tabular.plan.lambdas` builds one.
    """

    term: Term

    @property
    def type(self) -> DataType:
        return self.term.type

    @staticmethod
    def argument(kind: DataType, position: int) -> Ref:
        return Ref(kind, f"$arg{position + 1}")

    def __repr__(self) -> str:
        from tabular.plan.explain import show

        return show(self.term)


def as_options(options: Mapping[str, Any]) -> Options:
    return tuple(sorted(options.items()))


def walk(*terms: Term) -> Iterator[Term]:
    """Each distinct term in these trees, parents first."""
    seen: set[Term] = set()
    pending = list(reversed(terms))
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            yield term
            pending += reversed(term.children)


def contains(term: Term, kind: type[Term] | tuple[type[Term], ...]) -> bool:
    for each in term._classes:  # noqa: SIM110 - quicker than a generator
        if issubclass(each, kind):
            return True
    return False


def find(terms: Iterable[Term], kind: type[T] | tuple[type[T], ...]) -> list[T]:
    """Each distinct term of some classes in these trees, parents first."""
    seen: dict[Term, None] = {}
    pending = [*terms][::-1]
    while pending:
        if contains(term := pending.pop(), kind) and term not in seen:  # type: ignore[arg-type]
            seen[term] = None
            pending += reversed(term.children)
    return [part for part in seen if isinstance(part, kind)]


def columns_of(terms: Iterable[Term]) -> set[str]:
    """The names of the columns that these terms read."""
    return set().union(*[term.columns for term in terms])


def inputs_first(root: T, inputs: Callable[[T], Iterable[T]]) -> list[T]:
    """Each distinct node of a graph, after all of its inputs."""
    ordered: dict[T, None] = {}
    pending = [(root, iter(inputs(root)))]
    while pending:
        for each in pending[-1][1]:
            if each not in ordered:
                pending.append((each, iter(inputs(each))))
                break
        else:
            ordered[pending.pop()[0]] = None
    return list(ordered)


def rewrite(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    """Replace the outermost terms for which `rule` gives something, and keep the rest."""
    if term.depth == 1:
        return rule(term) or term
    done: dict[Term, Term] = {}
    if term.depth <= _SHALLOW:
        return _rewrite_shallow(rule, done, term)
    return _rewrite_deep(rule, done, term)


def _rewrite_shallow(
    rule: Callable[[Term], Term | None], done: dict[Term, Term], term: Term
) -> Term:
    if (new := done.get(term)) is None:
        new = done[term] = rule(term) or term.map_children(partial(_rewrite_shallow, rule, done))
    return new


@recursive
def _rewrite_deep(rule: Callable[[Term], Term | None], done: dict[Term, Term], term: Term) -> Term:
    def unreplaced_children(part: Term) -> tuple[Term, ...]:
        if (replacement := rule(part)) is None:
            return part.children
        done[part] = replacement
        return ()

    for part in inputs_first(term, unreplaced_children):
        if part not in done:
            done[part] = part.map_children(done.__getitem__)
    return done[term]


def substitute(term: Term, values: Mapping[str, Term]) -> Term:
    """The term with these in the place of the columns of those names."""
    if isinstance(term, Ref):
        return values.get(term.name, term)
    changed = {
        name
        for name in term.columns
        if name in values and not (type(new := values[name]) is Ref and new.name == name)
    }
    if not changed:
        return term

    def replaced(part: Term) -> Term | None:
        if not part._is_wide and changed.isdisjoint(part.columns):
            return part
        return values[part.name] if isinstance(part, Ref) else None

    return rewrite(term, replaced)
