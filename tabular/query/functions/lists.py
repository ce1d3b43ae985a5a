"""The rarer functions of lists, structs and maps, most of them formulas of a few declared ones."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.cast.rows import is_row
from tabular.functions.scalar.structs import fields_of
from tabular.plan import calls
from tabular.plan.lambdas import aggregate_items, int_range, length, map_items, pick
from tabular.plan.literals import constant
from tabular.plan.terms import Term
from tabular.query.binder.scalar_calls import unnest
from tabular.query.functions import nested
from tabular.query.functions.arguments import as_integer, constant_of, convert
from tabular.query.functions.conditional import not_distinct
from tabular.query.functions.registry import AGGREGATES, SCALARS, scalar
from tabular.query.functions.time import is_time_series, time_series

_ZERO, _ONE = constant(0), constant(1)

# Aggregates of a list


@scalar("list_aggregate", "list_aggr", "array_aggregate", "array_aggr", "aggregate")
def list_aggregate(items: Term, name: Term, *options: Term) -> Term:
    word = constant_of(name, str, "the name of an aggregate").lower()
    if word not in AGGREGATES:
        raise SchemaError(f"no aggregate {word!r}{suggestion(word, AGGREGATES.names())}")
    if word not in _SHORTHANDS and f"list_{word}" in SCALARS and not options:
        return SCALARS[f"list_{word}"].build(items)  # which has a kernel of its own
    return aggregate_items(items, lambda x: AGGREGATES[word].call(word, [x, *options], {}))


_SHORTHANDS = (
    *("any_value", "approx_count_distinct", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or"),
    *("entropy", "histogram", "kurtosis", "kurtosis_pop", "mad", "median", "mode", "product"),
    *("sem", "skewness", "stddev_pop", "stddev_samp", "string_agg", "var_pop", "var_samp"),
)
for _word in _SHORTHANDS:
    scalar(f"list_{_word}")(
        partial(lambda word, items: list_aggregate(items, word), constant(_word))
    )

# Picking items


def _or_empty(items: Term) -> Term:
    return nested.list_concat(items)


def _without_nulls(items: Term, what: str) -> Term:
    has_null = calls.is_not_null(calls.function("list.find_null", items))
    return calls.refusing(items, has_null, f"{what} cannot be NULL")


@scalar("list_select", "array_select")
def list_select(items: Term, positions: Term) -> Term:
    def from_zero(position: Term) -> Term:
        at_least_zero = calls.extreme(">", [as_integer(position, "a position"), _ZERO])
        return calls.apply("subtract", at_least_zero, _ONE)

    return pick(items, map_items(from_zero, _without_nulls(positions, "a position")))


@scalar("list_where", "array_where")
def list_where(items: Term, mask: Term) -> Term:
    mask = map_items(calls.as_condition, _without_nulls(mask, "an item of the mask"))
    return pick(items, calls.function("list.filter", int_range(0, length(mask)), mask))


@scalar("list_resize", "array_resize")
def list_resize(items: Term, size: Term, fill: Term | None = None) -> Term:
    positions = int_range(0, calls.coalesce(convert(size, dtypes.uint64), _ZERO))
    resized = pick(items, positions)
    if fill is None:
        return resized
    filler = fill if item_type(items.type) is types.null else convert(fill, item_type(items.type))
    return map_items(
        lambda x, k: calls.choose(calls.compare("<", k, length(items)), x, filler),
        resized,
        positions,
    )


@scalar("list_zip", "array_zip")
def list_zip(first: Term, *others: Term) -> Term:
    """A row for each position. A last argument that is true cuts the lists to the shortest."""
    has_flag = bool(others) and others[-1].type is dtypes.bool_
    lists = [_or_empty(x) for x in (first, *others[: len(others) - has_flag])]
    longest, shortest = (calls.extreme(test, [*map(length, lists)]) for test in "><")
    positions = int_range(0, calls.choose(others[-1], shortest, longest) if has_flag else longest)
    return map_items(nested.row, *(pick(x, positions) for x in lists))


@scalar("list_grade_up", "array_grade_up", "grade_up")
def list_grade_up(items: Term, order: Term | None = None, nulls: Term | None = None) -> Term:
    positions = calls.function("list.arg_sort", items, **nested.sort_options(order, nulls))
    return map_items(lambda k: calls.apply("add", k, _ONE), positions)


scalar("array_pop_back")(lambda items: calls.function("list.head", items, constant(-1)))
scalar("array_pop_front")(lambda items: calls.function("list.slice", items, _ONE))
scalar("array_push_back")(SCALARS["list_append"].build)
scalar("array_push_front")(lambda items, x: SCALARS["list_prepend"].build(x, items))
scalar("array_reverse_sort")(SCALARS["list_reverse_sort"].build)
scalar("array_value")(lambda first, *others: nested.list_value(first, *others))
scalar("array_to_string_comma_default")(
    lambda items, *, sep=None: nested.array_to_string(items, sep or constant(","))
)


@scalar("array_length")
def array_length(items: Term, dimension: Term = _ONE) -> Term:
    axis = constant_of(dimension, int, "the dimension")
    shape = items.type.shape if isinstance(items.type, types.TensorType) else (0,)
    if not 1 <= axis <= len(shape):
        raise SchemaError(f"{items.type} has no dimension {axis}")
    return (
        length(items)
        if axis == 1
        else calls.only_if(constant(shape[axis - 1]), calls.is_not_null(items))
    )


@scalar("generate_subscripts")
def generate_subscripts(items: Term, dimension: Term) -> Term:
    return unnest([int_range(1, array_length(items, dimension), inclusive=True)])


def _series(name: str, first: Term, stop: Term | None = None, step: Term = _ONE) -> Term:
    if stop is not None and is_time_series([first, stop, step]):
        return time_series(name, first, stop, step)
    bounds = (_ZERO, first, step) if stop is None else (first, stop, step)
    start, end, by = (as_integer(x, "a bound") for x in bounds)
    return int_range(start, end, by, name != "range")


for _name in ("range", "generate_series"):
    scalar(_name, takes_months=True)(partial(_series, _name))

# Lists as sets, in which a null is no value, and as vectors


def _sets(operation: str, left: Term, right: Term) -> Term:
    present = calls.function("list.drop_nulls", left)
    return calls.function("list.set_operation", present, right, operation=operation)


scalar("list_intersect", "array_intersect")(lambda a, b: _sets("intersection", a, _or_empty(b)))
scalar("list_has_any", "array_has_any")(
    lambda a, b: calls.compare(">", length(_sets("intersection", a, b)), _ZERO)
)
scalar("list_has_all", "array_has_all")(
    lambda whole, part: calls.compare("==", length(_sets("difference", part, whole)), _ZERO)
)
scalar("<@")(lambda part, whole: SCALARS["list_has_all"].build(whole, part))


@scalar("array_cross_product")
def cross_product(left: Term, right: Term) -> Term:
    def checked(vector: Term) -> Term:
        is_odd = calls.compare("!=", length(vector), constant(3))
        return _without_nulls(calls.refusing(vector, is_odd, "a vector needs 3 items"), "an item")

    def product(i: int, j: int) -> Term:
        a, b = (
            calls.function("list.get", checked(x), constant(k % 3), strict=False)
            for x, k in ((left, i), (right, j))
        )
        return calls.apply("multiply", a, b)

    parts = [
        calls.apply("subtract", product(k + 1, k + 2), product(k + 2, k + 1)) for k in range(3)
    ]
    return calls.only_if(nested.list_value(*parts), calls.is_not_null(parts[0]))


# Structs. The fields of a null one count as nulls.


def _fields(struct: Term) -> dict[str, Term]:
    return {x: calls.function("struct.field", struct, field=x) for x in fields_of(struct.type)}


def _joined(*parts: Mapping[str, Term]) -> Term:
    names = [name.lower() for fields in parts for name in fields]
    if repeated := next((x for x in names if names.count(x) > 1), None):
        raise SchemaError(f"the struct would have two fields named {repeated!r}")
    return nested.struct_pack(**{name: x for fields in parts for name, x in fields.items()})


def _named(struct: Term) -> dict[str, Term]:
    if is_row(struct.type):
        raise SchemaError("the fields of a row have no names")
    return _fields(struct)


@scalar("struct_insert")
def struct_insert(struct: Term, /, **fields: Term) -> Term:
    return _joined(_named(struct), fields)


@scalar("struct_update")
def struct_update(struct: Term, /, **fields: Term) -> Term:
    _joined(fields)
    by_name = {name.lower(): {name: x} for name, x in (*_named(struct).items(), *fields.items())}
    return _joined(*by_name.values())


@scalar("struct_concat")
def struct_concat(first: Term, *others: Term) -> Term:
    if all(is_row(x.type) for x in (first, *others)):
        return nested.row(*(x for struct in (first, *others) for x in _fields(struct).values()))
    return _joined(*map(_named, (first, *others)))


@scalar("struct_keys")
def struct_keys(struct: Term) -> Term:
    return calls.only_if(constant([*_named(struct)]), calls.is_not_null(struct))


@scalar("struct_values")
def struct_values(struct: Term) -> Term:
    return calls.only_if(nested.row(*_fields(struct).values()), calls.is_not_null(struct))


@scalar("struct_position", "struct_indexof")
def struct_position(struct: Term, wanted: Term) -> Term:
    if not is_row(struct.type):
        raise SchemaError(f"only a row can be searched, not a {struct.type}")
    fields = enumerate(_fields(struct).values(), 1)
    found = calls.first_case(
        [(not_distinct(x, wanted), constant(k)) for k, x in fields], constant(None)
    )
    return calls.only_if(found, calls.is_not_null(struct))


@scalar("struct_contains", "struct_has")
def struct_contains(struct: Term, wanted: Term) -> Term:
    both = calls.all_of([calls.is_not_null(struct), calls.is_not_null(wanted)])
    return calls.only_if(calls.is_not_null(struct_position(struct, wanted)), both)


# Maps


@scalar("map")
def make_map(keys: Term | None = None, values: Term | None = None) -> Term:
    if keys is not None and values is None:
        raise SchemaError("wrong arguments for map; write map(keys, values)")
    pairs = map_items(nested.row, keys, values) if keys and values else constant([])
    return calls.function("list.to_map", pairs, strict=True)


@scalar("map_concat")
def map_concat(first: Term, second: Term, *others: Term) -> Term:
    maps = first, second, *others
    entries = map(nested.map_entries, maps)
    merged = calls.function("list.to_map", nested.list_concat(*entries), strict=False)
    return calls.only_if(merged, calls.any_of(map(calls.is_not_null, maps)))


@scalar("map_extract", "element_at")
def map_extract(pairs: Term, key: Term) -> Term:
    """A list of the one value, or of none."""
    found = nested.list_value(SCALARS["map_extract_value"].build(pairs, key))
    count = convert(calls.coalesce(nested.map_contains(pairs, key), constant(False)), dtypes.int64)
    return calls.only_if(calls.function("list.head", found, count), calls.is_not_null(pairs))


@scalar("map_contains_value")
def map_contains_value(pairs: Term, value: Term) -> Term:
    return nested.list_contains(calls.function("list.map_side", pairs, side="value"), value)


@scalar("map_contains_entry")
def map_contains_entry(pairs: Term, key: Term, value: Term) -> Term:
    found = calls.all_of(
        [
            calls.coalesce(nested.map_contains(pairs, key), constant(False)),
            not_distinct(nested.list_extract(pairs, key), value),
        ]
    )
    return calls.only_if(found, calls.is_not_null(pairs))
