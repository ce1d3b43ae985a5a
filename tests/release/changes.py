"""Which differences between two records of the public surface can break a program."""

import ast


def broken_promises(before, after):
    """A line for each entry that is gone, or that no longer takes every call that it took."""
    now, broken = {line.partition("(")[0]: line for line in after}, []
    for old in before:
        if (new := now.get(old.partition("(")[0])) is None:
            broken.append(f"removed: {old}")
        elif new != old and not ("(" in new and "(" in old and _takes_every_call(old, new)):
            broken.append(f"changed: {old}\n     to: {new}")
    known = set(before)
    commands = {" ".join(line.split()[:2]) for line in before}
    for line in after:
        is_new_demand = line.endswith(" is required") and line not in known
        if is_new_demand and " ".join(line.split()[:2]) in commands:
            broken.append(f"  added: {line}")
    return broken


def _takes_every_call(old_line, new_line):
    old, new = _arguments(old_line), _arguments(new_line)
    old_places, new_places = (each.posonlyargs + each.args for each in (old, new))
    if len(new_places) < len(old_places) or (old.kwarg and not new.kwarg):
        return False
    if old.vararg and not (new.vararg and len(new_places) == len(old_places)):
        return False
    # Each old parameter's new name: the same, unless it could only be given by position.
    renamed = {a.arg: b.arg for a, b in zip(old_places, new_places, strict=False)}
    renamed |= {each.arg: each.arg for each in old.kwonlyargs}
    keywords = _keywords(new)
    if any(renamed[name] != name or name not in keywords for name in _keywords(old)):
        return False
    # A new keyword would capture what `**named` took as the name of a column.
    if old.kwarg and old.kwarg.arg != "settings" and keywords != _keywords(old):
        return False
    old_defaults, new_defaults = _defaults(old), _defaults(new)
    added = ({each.arg for each in new_places} | keywords) - set(renamed.values())
    return added <= set(new_defaults) and all(
        new_defaults.get(renamed[name]) == value for name, value in old_defaults.items()
    )


def _arguments(line):
    return ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args


def _keywords(arguments):
    return {each.arg for each in arguments.args + arguments.kwonlyargs}


def _defaults(arguments):
    places = reversed(arguments.posonlyargs + arguments.args)
    pairs = [*zip(places, reversed(arguments.defaults), strict=False)]
    pairs += zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {each.arg: ast.unparse(value) for each, value in pairs if value is not None}
