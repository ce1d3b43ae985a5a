"""Calls of the functions that take a regular expression, which is checked once it is known."""

from __future__ import annotations

from typing import Any

from tabular.column import types
from tabular.functions.scalar.strings.search import (
    check_regex,
    from_dollars,
    group_template,
    is_plain,
)
from tabular.plan import calls
from tabular.plan.terms import Const, Term


def search(name: str, text: Term, *settings: Term, **options: Any) -> Term:
    """A `str.` function of some text, a pattern and perhaps a replacement."""
    if options.get("literal"):
        return calls.function(name, text, *settings, **options)
    known = [x.value if isinstance(x, Const) and x.type is types.string else None for x in settings]
    pattern, *replacement = known
    template = group_template(options["group"]) if "group" in options else ""
    if pattern is not None:
        if replacement and replacement[0] is not None:
            template = replacement[0]
            template = from_dollars(template, pattern) if options.get("dollars") else template
        if "\\" in template or not is_plain(pattern):
            check_regex(pattern, template)
    return calls.function(name, text, *settings, strict=None in known, **options)
