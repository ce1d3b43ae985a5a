"""The public names, signatures, format settings and options are as `surface.txt` records them."""

import pytest

from tests.release import surface
from tests.release.changes import broken_promises


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_is_removed_or_changed_for_the_worse(current):
    broken = broken_promises(surface.recorded(), current)
    assert not broken, "\n".join(["A program that used these would break:", *broken])


def test_every_addition_is_recorded(current):
    added = sorted(set(current) - set(surface.recorded()))
    advice = "These would become promises. Hide them, or record them with `make surface`:"
    assert not added, "\n".join([advice, *added])


@pytest.mark.parametrize(
    ("before", "after", "breaks"),
    [
        ("f(a, b=1)", "f(a, b=1, c=2, *, d=3)", False),
        ("f(a, /)", "f(x)", False),
        ("f(a, *, b)", "f(a=0, b=1)", False),
        ("f(a, **settings)", "f(a, *, b=None, **settings)", False),
        ("f(a)", "g(a)", True),
        ("f(a)", "f", True),
        ("f(a)", "f(x)", True),
        ("f(a)", "f(a, /)", True),
        ("f(a)", "f(a, b)", True),
        ("f(a)", "f(a, *, b)", True),
        ("f(a, b=1)", "f(a)", True),
        ("f(a, b=1)", "f(a, b)", True),
        ("f(a, b=1)", "f(a, b=2)", True),
        ("f(a, b=1)", "f(a, *, b=1)", True),
        ("f(a, b=1)", "f(a, c=0, b=1)", True),
        ("f(*, a=1)", "f()", True),
        ("f(*rest)", "f(a=0, *rest)", True),
        ("f(**named)", "f()", True),
        ("f(**named)", "f(*, a=1, **named)", True),
        ("tabular head -n VALUE", "tabular head -n VALUE;tabular head -m VALUE", False),
        ("tabular head -n VALUE", "tabular head -n", True),
        ("tabular head", "tabular head;tabular head -m VALUE is required", True),
    ],
)
def test_a_change_breaks_a_promise_only_if_a_call_could_fail(before, after, breaks):
    assert bool(broken_promises([before], after.split(";"))) == breaks
