"""Mutations of CSV and JSON: marks out of place, and cells or values that are hard to type."""

import json
import re

from tests.fuzz.bytewise import hostile_number

_BYTES = [b"\0", b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\xf0\x9f\x98", b"\x1a"]
_SPACES = [b" ", b"\t", b"\n", b"\r", b"\r\n", b"\n\n", b" "]
_CSV_MARKS = [*rb'" " "" ", ," , ,,, ; | \" \ # . - + : e'.split(), b"'", b"sep=;\n", b"\n# "]
_JSON_MARKS = [
    *rb'" \ \" \u \ud800 \udc00\ud800 \u0000 { } [ ] , : {} [] }{ - . e null // "":'.split(),
    *(b"[" * 200, b'{"a":' * 200, b"]" * 5),
]
_NUMBERS = [
    *b"0 -0 - +1 007 1. .5 1e 1e400 -1e-400 1e99999999999999999999 4.9e-324 0x1F 1_0 NaN".split(),
    *b"-Infinity 9007199254740993 9223372036854775808 -9223372036854775809 1.5".split(),
    *(b"18446744073709551616", b"9" * 38, b"9" * 39, b"9" * 5000, b"0." + b"0" * 400 + b"1"),
    *(b"1." + b"3" * 800, b"true", b"null"),
]
_WORDS = [
    *["2024-02-30", "0000-00-00", "0001-01-01", "9999-12-31T23:59:60", "2024-01-01T00:00:00+99:99"],
    *["2262-04-12T00:00:00.000000001", "0001-01-01T00:00:00+14:00", "2024-01-01T00:00Z", "24:00"],
    *[
        "1/2/03",
        "31.12.2024",
        "13/13/2024",
        "1,234",
        "1.234,5",
        "1'000",
        "1.2.3.4",
        "NA",
        "TRUE",
        "²",
        "١٢",
        "é",
        "\x00",
    ],
    *("", " ", "9:05 PM", "Wed, January 31st, 2024", "1 000", "x" * 3000, "a\nb", 'a"b'),
]


def _with_mark(random, data, marks):
    """Put a mark anywhere, or in the place of another."""
    places = [found.start() for found in re.finditer(rb'[",;:\t\n{}\[\]]', data)] or [0]
    at = random.choice([random.choice(places), random.randrange(len(data) + 1), places[0]])
    mark = random.choice(random.choice([marks, marks, marks, _SPACES, _BYTES, [b""]]))
    return data[:at] + mark + data[at + random.randrange(2) :]


def _with_match_replaced(random, data, pattern, new):
    if not (matches := list(re.finditer(pattern, data))):
        return data
    old = random.choice(matches)
    return data[: old.start()] + new + data[old.end() :]


def csv_mark(random, data):
    return _with_mark(random, data, _CSV_MARKS)


def csv_cell(random, data):
    cell = random.choice([random.choice(_NUMBERS), random.choice(_WORDS).encode()])
    if random.random() < 0.4:
        cell = b'"' + cell.replace(b'"', b'""') + b'"'
    return _with_match_replaced(random, data, rb"[^,;\t\r\n]+", cell)


def lines(random, data):
    """Drop, repeat or move some lines."""
    found = data.splitlines(keepends=True)
    at, to = (random.choice([0, 1, random.randrange(len(found) + 1)]) for _ in range(2))
    found[to : to + random.choice([0, 1, len(found)])] = found[at : at + 1] * random.randrange(3)
    return b"".join(found)


def json_mark(random, data):
    return _with_mark(random, data, _JSON_MARKS)


def json_value(random, data):
    """Put another value in the place of a number, a string or a key."""
    new = random.choice([random.choice(_NUMBERS), json.dumps(hostile_value(random)).encode()])
    return _with_match_replaced(random, data, rb'"(?:[^"\\]|\\.)*"|[-\d.e]+|null|\[\]', new)


def hostile_value(random, near=None):
    """Plain data of any kind, perhaps deeply nested."""
    if type(near) is int and random.random() < 0.7:
        return hostile_number(random, near)
    value = random.choice(
        [None, True, 1.5, hostile_number(random), random.choice(_WORDS), "\ud800", [], {}, near]
    )
    for _ in range(random.choice([0, 0, 0, 0, 1, 1, 2, 3, random.choice([60, 127, 200])])):
        value = random.choice([[value], [value, None], [1, value], {"a": value}, {"": value}])
    return value


def with_part_changed(random, value):
    """Nested lists, tuples and dicts with one part replaced, dropped or repeated.

    Text that holds JSON counts as nested too, since that is how our metadata is stored.
    """
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.dumps(with_part_changed(random, json.loads(value)))
        except ValueError:
            pass
    if not isinstance(value, list | tuple | dict) or not value or random.random() < 0.08:
        return hostile_value(random, value)
    is_dict = isinstance(value, dict)
    items = list(value.items() if is_dict else enumerate(value))
    at = random.randrange(len(items))
    (key, part), (_, other) = items[at], random.choice(items)
    if random.random() < 0.2:
        items[at : at + 1] = random.choice([[], [(key, other)], [(key, part), ("extra", part)]])
    else:
        items[at] = key, with_part_changed(random, part)
    return dict(items) if is_dict else type(value)(part for _, part in items)


def json_tree(random, data):
    try:
        return json.dumps(with_part_changed(random, json.loads(data))).encode()
    except (ValueError, RecursionError):
        return json_value(random, data)
