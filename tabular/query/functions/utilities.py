"""SQL's utility functions: hashes, random values and assertions. Imported at first use."""

from __future__ import annotations

import os
from random import Random

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Term
from tabular.plan.window_terms import DRAW_PREFIX
from tabular.query.binder.placeholders import Draw, Unnest
from tabular.query.functions.arguments import as_truth, constant_of, convert
from tabular.query.functions.registry import scalar
from tabular.query.functions.text import regexp_split

#: The source of seeds, once `setseed` has been called.
_seeded: list[Random] = []


@scalar("hash")
def hash_values(value: Term, *others: Term, seed: Term | None = None) -> Term:
    number = 0 if seed is None else constant_of(seed, int, "the seed")
    return calls.function("hash.xxh64", value, *others, seed=number)


def _random_words(positions: list[Term], count: int) -> list[Term]:
    """A counter-based generator: hashes of the row's number, under seeds of this call's own."""
    fresh = (_seeded[0].randbytes(8) if _seeded else os.urandom(8) for _ in range(count))
    seeds = [int.from_bytes(each) for each in fresh]
    # Its name is not from the seeds, which two calls share if `setseed` came between them.
    draw = Draw(dtypes.int64, DRAW_PREFIX + os.urandom(8).hex())
    return [calls.function("hash.xxh64", draw, *positions, seed=seed) for seed in seeds]


@scalar("random", is_volatile=True)
def uniform(positions: list[Term]) -> Term:
    top = calls.apply("bitwise_right_shift", *_random_words(positions, 1), constant(11))
    return calls.apply("multiply", calls.cast(top, dtypes.float64), constant(2.0**-53))


scalar("uuid", "uuidv4", "gen_random_uuid", is_volatile=True)(
    lambda positions: calls.function("utility.uuid", *_random_words(positions, 2))
)


@scalar("setseed")
def set_seed(seed: Term) -> Term:
    if not -1 <= (number := constant_of(seed, float, "the seed")) <= 1:
        raise SchemaError(f"the seed must be from -1 to 1, not {number}")
    _seeded[:] = [Random(repr(number))]
    return constant(None)


@scalar("assert_true")
def assert_true(condition: Term, message: Term | None = None) -> Term:
    said = calls.function("str.concat", constant("Assertion: "), message or constant(None))
    failed = calls.negate(calls.coalesce(as_truth(condition), constant(False)))
    reason = calls.coalesce(said, constant("Assertion failed"))
    return calls.function("utility.error", calls.only_if(reason, failed))


@scalar("try")
def lenient(term: Term) -> Term:
    """Casts and parsers that give null for bad input. Nothing around them may hide that null."""
    if not term.can_fail and not isinstance(term, Call):
        return term
    declared = term.declaration if isinstance(term, Call) else None
    is_partial = isinstance(term.type, types.NestedType)  # only the bad item would be null
    if isinstance(term, Call) and declared and declared.propagates_nulls and not is_partial:
        options = {k: False if k == "strict" else x for k, x in term.options}
        term = calls.function(term.function, *map(lenient, term.arguments), **options)
        if not term.can_fail:
            return term
    raise SchemaError("TRY takes only casts of single values, and functions that parse text")


scalar("cast_to_type")(lambda value, like: convert(value, like.type))
scalar("regexp_split_to_table")(
    lambda text, pattern: Unnest(types.string, regexp_split(text, pattern))
)
