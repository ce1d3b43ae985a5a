"""The formats of `strftime` and `strptime`, such as `%Y-%m-%d`."""

from __future__ import annotations

import re
from typing import NamedTuple

from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import require_string

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: How many digits each number is padded to.
WIDTHS = dict.fromkeys("CymdHIMSVUWg", 2) | {"Y": 4, "G": 4, "j": 3, "u": 1, "w": 1, "q": 1, "s": 1}
FRACTIONS = ("f", "3f", "6f", "9f", ".f", ".3f", ".6f", ".9f")
OFFSETS = ("z", ":z", "#z")
OF_DATES = frozenset("YCymdjbBaAuwqVUWGgs")
OF_CLOCKS = frozenset([*"HIMSpP", *FRACTIONS])
OF_ZONES = frozenset([*OFFSETS, "Z"])

_SHORTHANDS = {
    "F": "%Y-%m-%d",
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "R": "%H:%M",
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "r": "%I:%M:%S %p",
    "c": "%a %b %e %H:%M:%S %Y",
    "+": "%Y-%m-%dT%H:%M:%S%.f%:z",
    "e": "%_d",
    "k": "%_H",
    "l": "%_I",
    "h": "%b",
}
_CHARACTERS = {"%": "%", "n": "\n", "t": "\t"}
_PIECE = re.compile(r"%([-_0]?)(\.?[369]?f|[:#]z|.?)|[^%]+", re.DOTALL)


class Directive(NamedTuple):
    """`code` follows the `%`. `fill` pads a number: "0", a space or nothing."""

    code: str
    fill: str


def parse_format(format: str) -> list[Directive | str]:
    """The directives, and the text between them."""
    require_string("a format", format)
    found: list[Directive | str] = []
    for piece in _PIECE.finditer(format):
        flag, code = piece.groups()
        if code is None or code in _CHARACTERS:
            found.append(piece[0] if code is None else _CHARACTERS[code])
        elif code in _SHORTHANDS and (not flag or code in "ekl"):
            found += parse_format(_SHORTHANDS[code].replace("_", flag or "_"))
        elif code in OF_DATES | OF_CLOCKS | OF_ZONES:
            found.append(Directive(code, {"-": "", "_": " "}.get(flag, "0")))
        else:
            raise SchemaError(f"the format {format!r} has the unknown directive {piece[0]!r}")
    return found


def codes_in(format: str) -> set[str]:
    return {piece.code for piece in parse_format(format) if isinstance(piece, Directive)}
