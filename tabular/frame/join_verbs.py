"""`join`, `join_where`, `join_asof` and `update`."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self

from tabular.column import Schema, types
from tabular.column.attrs_merge import join_attrs, merge_attrs
from tabular.errors import SchemaError
from tabular.frame.base import FrameBase
from tabular.functions.scalar.arguments import require_choice, require_string
from tabular.plan import calls, node_builder, nodes, window_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.coercion import cast_losslessly, coerce_to_column
from tabular.plan.expr.base import bind_each
from tabular.plan.literals import constant
from tabular.plan.terms import Ref, Term, substitute

How = Literal["inner", "left", "right", "full", "semi", "anti", "cross"]


class _Sides:
    """Two frames about to be joined, the right one's columns renamed out of the left one's way."""

    def __init__(self, left: FrameBase, right: Any, suffix: str) -> None:
        if not isinstance(right, FrameBase):
            raise SchemaError(f"can only join a frame, not a {type(right).__name__}")
        require_string("suffix", suffix)
        self.left, self._original, self._suffix = left._plan, right._plan, suffix
        self.renamed: dict[str, str] = {}
        for name in right.schema:
            free = name not in left.schema
            self.renamed[name] = (
                name if free else node_builder.unused_name(f"{name}_", left.schema, right.schema)
            )
        refs = self._original.refs()
        self.right: nodes.Plan = nodes.Project(
            self._original, {self.renamed[name]: refs[name] for name in refs}
        )

    def keys(self, on: Any, left_on: Any, right_on: Any, word: str) -> list[tuple[Term, Term]]:
        """Pairs of keys as the caller wrote them, before any cast."""
        sided = (left_on is not None) + (right_on is not None)
        if sided == 1 or (sided and on is not None):
            raise SchemaError(f"give either {word}, or both of its left and right forms")
        if on is None and left_on is None:
            return []
        left = bind_each(self.left.schema, [left_on if on is None else on])
        right = bind_each(self._original.schema, [right_on if on is None else on])
        if len(left) != len(right):
            raise SchemaError(f"cannot join {len(left)} keys with {len(right)}")
        for a, b in zip(left, right, strict=True):
            node_builder.join_keys(a.term, b.term)  # so that an error has the caller's names
        refs = {old: self.right.ref(new) for old, new in self.renamed.items()}
        return [(a.term, substitute(b.term, refs)) for a, b in zip(left, right, strict=True)]

    def columns(
        self, left_out: Sequence[Term] = (), merged: Mapping[Term, Term] | None = None
    ) -> dict[str, Term]:
        """The result's columns: the left ones, then the right ones with a suffix where needed."""
        terms = self.left.refs()
        for key, term in (merged or {}).items():
            if isinstance(key, Ref) and key.name in terms:
                terms[key.name] = term
        for key in left_out:
            if isinstance(key, Ref):
                terms.pop(key.name, None)
        taken = set(terms)
        for old, new in self.renamed.items():
            if (ref := self.right.ref(new)) not in left_out:
                name = old + self._suffix if old in taken else old
                if name in terms:
                    raise SchemaError(
                        f"the join would have two columns named {name!r}; pass another suffix"
                    )
                terms[name] = ref
        return terms

    def result(
        self, joined: nodes.Plan, terms: Mapping[str, Term], merged: Sequence[tuple[Term, Term]]
    ) -> nodes.Plan:
        """The join's columns. Keys that were `merged` into one keep no unit that they differ in."""
        plain = nodes.Project(joined, terms)
        notes, known = dict(plain.schema.column_attrs), joined.schema.column_attrs
        for name, term in terms.items() if known else ():
            for pair in merged:
                sides = [known.get(key.name, {}) for key in pair if isinstance(key, Ref)]
                if term in pair:
                    own = sides[pair.index(term)]
                    kept = join_attrs(own, sides[1 - pair.index(term)], f"key {name!r}")
                    notes[name] = {attr: kept[attr] for attr in own if attr in kept}
                elif not isinstance(term, Ref) and name == getattr(pair[0], "name", None):
                    notes[name] = merge_attrs(sides, f"key {name!r}", stacked=False)
        attrs = join_attrs(self.left.schema.attrs, self.right.schema.attrs, "these frames")
        notes = {name: found for name, found in notes.items() if found}
        return plain.replace(labels=Schema.unchecked(dict(plain.schema.items()), attrs, notes))

    def condition(self, conditions: Any) -> Term | None:
        """An expression in the names that the result would have with all its columns."""
        if conditions is None:
            return None
        columns = self.columns()
        schema = Schema({name: term.type for name, term in columns.items()})
        term = calls.all_of(named.term for named in bind_each(schema, [conditions]))
        return substitute(node_builder.row_by_row(term, "a join's condition"), columns)


def _comparable(pairs: Sequence[tuple[Term, Term]]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    keys = [node_builder.join_keys(*pair) for pair in pairs]
    return tuple(left for left, _ in keys), tuple(right for _, right in keys)


def _plain(pairs: Sequence[tuple[Term, Term]]) -> list[tuple[Term, Term]]:
    """The pairs of bare columns, of which neither is in another pair."""
    keys = [key for pair in pairs for key in pair]
    return [pair for pair in pairs if all(isinstance(x, Ref) and keys.count(x) == 1 for x in pair)]


def _require_unique(
    plan: nodes.Plan, keys: Sequence[Term], nulls_equal: bool, side: str, rule: str
) -> nodes.Plan:
    """The same rows, but running it is an error if two of them could match one row."""
    if not keys:
        raise SchemaError("validate= needs keys in on=")
    repeats = [calls.compare(">", window_terms.over(aggregate("len"), keys), constant(1))]
    repeats += [] if nulls_equal else map(calls.is_not_null, keys)
    name = node_builder.unused_name("validate", plan.schema)
    flagged = node_builder.project(plan, plan.refs() | {name: calls.all_of(repeats)})
    reason = f"a key repeats in the {side} frame, which {rule!r} forbids; see is_duplicated()"
    # Inside an aggregate, the check also sees the rows that the join's runtime filter drops.
    checked = aggregate("max", calls.refusing(flagged.ref(name), flagged.ref(name), reason))
    return nodes.Project(node_builder.filter_rows(flagged, calls.negate(checked)), plan.refs())


class JoinVerbs(FrameBase):
    def join(
        self,
        other: FrameBase,
        on: Any = None,
        how: How = "inner",
        *,
        left_on: Any = None,
        right_on: Any = None,
        condition: Any = None,
        suffix: str = "_right",
        coalesce: bool | None = None,
        nulls_equal: bool = False,
        validate: Literal["m:m", "1:1", "1:m", "m:1"] = "m:m",
        maintain_order: Literal["none", "left"] | None = None,
    ) -> Self:
        """The pairs of rows whose keys are equal, and for which `condition` is true.

        "left", "right" and "full" keep the rows of that side that have no match; "semi" and "anti"
        keep the left rows that have one or have none; "cross" takes no keys. A null key matches
        nothing unless `nulls_equal`. A right column whose name is taken gets `suffix`, in
        `condition` too. Each pair of key columns becomes one if `coalesce`, which is the default
        for all but a full join. A left join keeps the order of the left rows, and so does an inner
        one with `maintain_order="left"`. A "1" in `validate` forbids a key to repeat on that side.

        >>> import tabular as tb
        >>> runs = tb.Frame({"id": [1, 2, None], "loss": [0.5, 0.25, 0.75]})
        >>> runs.join(tb.Frame({"id": [2], "tag": ["best"]}), on="id", how="left").to_dict()
        {'id': [1, 2, None], 'loss': [0.5, 0.25, 0.75], 'tag': [None, 'best', None]}
        """
        require_choice("how", how, ("inner", "left", "right", "full", "semi", "anti", "cross"))
        sides = _Sides(self, other, suffix)
        pairs = sides.keys(on, left_on, right_on, "on")
        if how == "cross" and pairs:
            raise SchemaError("a cross join takes no keys")
        if how != "cross" and not pairs and condition is None:
            raise SchemaError("a join needs keys in on=, or a condition; or else how='cross'")
        left_keys, right_keys = _comparable(pairs)
        require_choice("validate", validate, ("m:m", "1:1", "1:m", "m:1"))
        probe, build = sides.left, sides.right
        if validate[0] == "1":
            probe = _require_unique(probe, left_keys, nulls_equal, "left", validate)
        if validate[2] == "1":
            build = _require_unique(build, right_keys, nulls_equal, "right", validate)
        inputs: tuple[Any, Any, Any, Any] = probe, build, left_keys, right_keys
        if how == "right":
            inputs = build, probe, right_keys, left_keys
        kind: nodes.JoinKind = "inner" if how == "cross" else "left" if how == "right" else how
        equal = frozenset(range(len(pairs)) if nulls_equal else ())
        joined = nodes.Join(*inputs, kind, sides.condition(condition), equal)
        require_choice("maintain_order", maintain_order or "none", ("none", "left"))
        if maintain_order == "left" and how == "right":
            raise SchemaError("a right join keeps the order of the right rows; sort its result")
        if maintain_order == "left" and kind == "inner":
            joined = joined.replace(was_left=True)
        if how in ("semi", "anti"):
            return self._then(joined)
        merging = _plain(pairs) if (how != "full" if coalesce is None else coalesce) else []
        left_out = [left if how == "right" else right for left, right in merging]
        merged = {left: calls.coalesce(left, right) for left, right in merging if how == "full"}
        return self._then(sides.result(joined, sides.columns(left_out, merged), merging))

    def update(
        self,
        other: FrameBase,
        on: Any = None,
        how: Literal["left", "inner", "full"] = "left",
        *,
        left_on: Any = None,
        right_on: Any = None,
        include_nulls: bool = False,
    ) -> Self:
        """The frame with its values replaced by those of `other`, in columns of the same names.

        Rows match by their keys, or else by position. A null replaces nothing unless
        `include_nulls`. "inner" drops the rows with no match, and "full" adds the other's.

        >>> import tabular as tb
        >>> prices = tb.Frame({"item": ["tea", "jam"], "price": [3, 4]})
        >>> prices.update(tb.Frame({"item": ["jam"], "price": [5]}), on="item").rows()
        [('tea', 3), ('jam', 5)]
        """
        require_choice("how", how, ("left", "inner", "full"))
        sides = _Sides(self, other, "")
        pairs = sides.keys(on, left_on, right_on, "on")
        taken = sides.left.schema, sides.right.schema
        numbers = [node_builder.unused_name(stem, *taken) for stem in ("left", "right")]
        number = window_terms.window("row_number")
        left = sides.left if pairs else nodes.Windows(sides.left, {numbers[0]: number})
        right = nodes.Windows(sides.right, {numbers[1]: number})
        matched = calls.is_not_null(right.ref(numbers[1]))
        keys = _comparable(pairs or [(left.ref(numbers[0]), right.ref(numbers[1]))])
        joined: nodes.Plan = nodes.Join(left, right, *keys, "full" if how == "full" else "left")
        if how == "inner":
            joined = nodes.Filter(joined, matched)
        terms, left_keys = sides.left.refs(), dict(pairs)
        for name, old in terms.items():
            if old in left_keys and how == "full":
                terms[name] = calls.coalesce(*coerce_to_column(old, left_keys[old]))
            elif name in other.schema and old not in left_keys:
                old, value = coerce_to_column(old, new := right.ref(sides.renamed[name]))
                replaces = matched if include_nulls else calls.is_not_null(new)
                if new not in left_keys.values():
                    terms[name] = calls.choose(replaces, cast_losslessly(new, value.type), old)
        return self._then(nodes.Project(joined, terms, self.schema))

    def join_where(self, other: FrameBase, *conditions: Any, suffix: str = "_right") -> Self:
        """The pairs of rows for which every condition is true; see `join`."""
        return self.join(other, condition=list(conditions) or None, suffix=suffix)

    def join_asof(
        self,
        other: FrameBase,
        *,
        on: Any = None,
        left_on: Any = None,
        right_on: Any = None,
        by: Any = None,
        by_left: Any = None,
        by_right: Any = None,
        strategy: Literal["backward", "forward", "nearest"] = "backward",
        tolerance: float | str | dt.timedelta | None = None,
        allow_exact_matches: bool = True,
        suffix: str = "_right",
    ) -> Self:
        """Each left row with the last right row at or before it, among those with equal `by`.

        "forward" takes the first at or after it, and "nearest" the closer of the two or on a tie
        the earlier, if it is within `tolerance`. `on` is a number or a time. Neither frame need
        be sorted. For times, `tolerance` is a timedelta or a period such as "1h30m" or "2d", whose
        days have 24 hours.
        """
        require_choice("strategy", strategy, ("backward", "forward", "nearest"))
        sides = _Sides(self, other, suffix)
        positions = sides.keys(on, left_on, right_on, "on")
        if len(positions) != 1:
            raise SchemaError("an as-of join needs exactly one key in on=")
        groups = sides.keys(by, by_left, by_right, "by")
        left, right = node_builder.asof_keys(*positions[0])
        joined = nodes.AsofJoin(
            sides.left,
            sides.right,
            *_comparable(groups),
            left,
            right,
            strategy,
            allow_exact_matches,
            None if tolerance is None else _ticks(tolerance, left),
        )
        merging = _plain(groups if on is None else groups + positions)
        return self._then(sides.result(joined, sides.columns([key for _, key in merging]), merging))


def _ticks(tolerance: float | str | dt.timedelta, key: Term) -> float:
    """A distance in the key's own unit."""
    is_time = types.is_temporal(key.type)
    is_text = isinstance(tolerance, str) and not getattr(key.type, "is_float", False)
    if not (is_text or isinstance(tolerance, dt.timedelta if is_time else Real)):
        wanted = "a timedelta or a period" if is_time else "a number"
        raise SchemaError(f"the tolerance for a key of {key.type} must be {wanted}")
    if not isinstance(tolerance, dt.timedelta | str):
        return tolerance
    from tabular.plan.time_terms import fixed_length

    length, tick = fixed_length(tolerance, key.type, "the tolerance")
    return length // tick
