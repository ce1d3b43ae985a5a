"""Mutations that know no format. Each takes a `random.Random` and bytes, and gives other bytes."""

import re

from tests.io.tfrecord.oracle import varint

_EDGES = [2**bits + step for bits in (7, 8, 15, 16, 24, 31, 32, 40, 62, 63) for step in (-1, 0)]


def hostile_number(random, near=0):
    """A count, length or offset that is slightly wrong, negative or at the edge of its type."""
    slightly = [near + 1, near - 1, near + 8, near - 8, near * 2, near // 2, -near]
    return random.choice(random.choice([slightly, slightly, _EDGES, [0, 1, -1, -2, -(2**63)]]))


def _place(random, data):
    return random.randrange(len(data) or 1)


def _span(random, data):
    start = _place(random, data)
    return start, start + random.choice([1, 1, 2, 4, 8, random.randrange(200)])


def _overwrite(data, at, new):
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def flip_bit(random, data):
    at = _place(random, data)
    flipped = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
    return _overwrite(data, at, flipped)


def set_byte(random, data):
    byte = random.choice([0, 0x7F, 0x80, 0xFF, random.randrange(256)])
    return _overwrite(data, _place(random, data), bytes([byte]))


def set_integer(random, data):
    """Change an aligned word, by choice one that is small enough to be a length or an offset."""
    width = random.choice([2, 4, 4, 8])
    for _ in range(8):
        at = _place(random, data) // width * width
        if 0 < (old := int.from_bytes(data[at : at + width], "little")) < 1 << 16:
            break
    new = hostile_number(random, old) % 256**width
    return _overwrite(data, at, new.to_bytes(width, "little"))


def set_varint(random, data):
    new = random.choice([varint(hostile_number(random)), b"\xff" * 11, b"\x80" * 4])
    return _overwrite(data, _place(random, data), new)


def copy_span(random, data):
    start, stop = _span(random, data)
    return _overwrite(data, _place(random, data), data[start:stop])


def drop_span(random, data):
    start, stop = _span(random, data)
    return data[:start] + data[stop:]


def repeat_span(random, data):
    start, stop = _span(random, data)
    return data[:start] + data[start:stop] * random.choice([2, 2, 3, 150]) + data[stop:]


def cut_short(random, data):
    return data[: random.choice([_place(random, data), len(data) - random.randrange(1, 17)])]


def set_digits(random, data):
    """Change a number that is written in decimal."""
    if not (numbers := list(re.finditer(rb"\d{1,30}", data))):
        return data
    old = random.choice(numbers)
    new = hostile_number(random, int(old[0]))
    return data[: old.start()] + str(new).encode() + data[old.end() :]


_SAME_SIZE = [flip_bit, set_byte, set_integer, set_varint, copy_span]


def in_place(random, data):
    """Keeps the size, and so every offset that leads to the damage."""
    return random.choice(_SAME_SIZE)(random, data)


def anyhow(random, data):
    return random.choice([*_SAME_SIZE, drop_span, repeat_span, cut_short])(random, data)


def within(random, data, start, stop, mutate=in_place):
    return data[:start] + mutate(random, data[start:stop]) + data[stop:]
