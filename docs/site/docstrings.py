"""A Griffe extension that makes our docstrings fit for the API reference."""

from __future__ import annotations

import inspect
import re
from typing import Any

import griffe

import tabular as tb

_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class Docstrings(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name, (module, original) in tb._HOMES.items():
            if inspect.ismodule(getattr(tb, name)):
                continue
            home, value = pkg[module.removeprefix("tabular.")], getattr(tb, name)
            if name != original:
                home.set_member(name, griffe.Attribute(name))
            _describe_if_made(home, name, value)
            for base in filter(_is_ours, getattr(value, "__mro__", ())):
                owner = pkg[f"{base.__module__.removeprefix('tabular.')}.{base.__name__}"]
                for member, function in vars(base).items():
                    _describe_if_made(owner, member, function)
        _fence_examples(pkg)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("tabular.")


def _describe_if_made(owner: griffe.Object, name: str, value: Any) -> None:
    """The source shows `exp = _unary("exp")`; only the running program has its docstring."""
    found = owner.members.get(name)
    if not isinstance(found, griffe.Attribute):
        return
    if isinstance(value, tb.DataType):
        found.docstring = griffe.Docstring(
            f"The type that `schema=` also takes as `{value.name!r}`."
        )
        found.value = None
    elif inspect.isfunction(value) and not name.startswith("_"):
        parameters = map(_parameter, inspect.signature(value).parameters.values())
        docstring = griffe.Docstring(value.__doc__ or "")
        made = griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=docstring)
        owner.set_member(name, made)


def _parameter(given: inspect.Parameter) -> griffe.Parameter:
    kind = griffe.ParameterKind[given.kind.name.lower()]
    default = None if given.default is given.empty else repr(given.default)
    return griffe.Parameter(given.name, kind=kind, default=default)


def _fence_examples(item: griffe.Object) -> None:
    if item.docstring:
        item.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", item.docstring.value)
    for member in item.members.values():
        if isinstance(member, griffe.Object):
            _fence_examples(member)
