"""Terms that call a user's function or a model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeGuard

from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Term, walk

if TYPE_CHECKING:
    from tabular.functions.scalar.user_functions import UserFunction


def user_call(function: UserFunction, *arguments: Term) -> Term:
    """A call for every row. Its first argument says so; see the function `user.call`."""
    return calls.function("user.call", constant(True), *arguments, function=function)


def is_user_call(term: Term) -> TypeGuard[Call]:
    return isinstance(term, Call) and term.function == "user.call"


def function_of(call: Call) -> UserFunction:
    function: UserFunction = call.options[0][1]
    return function


def find_user_calls(terms: Iterable[Term]) -> list[Call]:
    failing = [term for term in terms if term.can_fail]
    return list(filter(is_user_call, walk(*failing))) if failing else []
