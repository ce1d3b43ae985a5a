"""Messages that are sound but unusual must read as protobuf reads them."""

import random
import struct

import pytest
from google.protobuf.message import DecodeError

import tabular as tb
from tests.io.tfrecord.oracle import (
    SequenceExample,
    example,
    expected_columns,
    pair,
    sized,
    varint,
)

UNKNOWN = [
    b"\x20\x85\x01",
    b"\x29" + bytes(8),
    b"\x35" + bytes(4),
    sized(900, b"\x0a\xff"),
    b"\x3b\x0a\x01x\x43\x44\x3c",  # a group within a group
    b"\x09" + bytes(8),  # a known number with another wire type
]


def random_feature(rng, number):
    """The fields of a Feature whose last list is of this kind."""

    def run():
        count = rng.choice([0, 1, 1, 2, 40])
        if number == 1:
            sizes = rng.choices([0, 3, 33, 115, 130], k=min(count, 3))
            return b"".join(
                rng.choice([b"\x0a", b"\x8a\x00"]) + varint(n) + b"s" * n for n in sizes
            )
        if number == 2:
            tag, values = b"\x0d", [struct.pack("<f", rng.random()) for _ in range(count)]
        else:
            tag, values = (
                b"\x08",
                [varint(rng.getrandbits(rng.randint(1, 64))) for _ in range(count)],
            )
        return sized(1, *values) if rng.random() < 0.6 else b"".join(tag + v for v in values)

    lists = [sized(number, *mixed(rng, [run() for _ in few(rng)])) for _ in few(rng)]
    replaced = [sized(number % 3 + 1)] if lists and rng.random() < 0.2 else []
    return mixed(rng, replaced + lists)


def few(rng):
    return range(rng.choice([0, 1, 1, 1, 1, 2, 3]))


def mixed(rng, fields):
    """The fields in their order, with unknown ones among them."""
    while rng.random() < 0.15:
        fields.insert(rng.randint(0, len(fields)), rng.choice(UNKNOWN))
    return fields


def random_map(rng, is_list):
    pairs = []
    for _ in range(rng.randint(0, 5)):
        number = rng.randint(1, 3)
        name = (b"steps" if is_list else b"") + b"%d" % number * rng.choice([1, 9, 70, 140])
        features = [random_feature(rng, number) for _ in few(rng)]
        if is_list:
            features = [mixed(rng, [sized(1, *feature)] * 2) for feature in features]
        fields = [sized(2, *feature) for feature in features]
        fields.insert(0 if rng.random() < 0.8 else len(fields), sized(1, name))
        pairs.append(sized(1, *[sized(1, b"overruled")] * (rng.random() < 0.1), *fields))
    return sized(1 + is_list, *mixed(rng, pairs))


@pytest.mark.parametrize("seed", range(4))
def test_any_encoding_reads_as_protobuf_reads_it(records, seed):
    rng = random.Random(seed)
    maps = ([random_map(rng, rng.random() < 0.3) for _ in few(rng)] for _ in range(400))
    payloads = [b"".join(mixed(rng, fields)) for fields in maps]
    assert tb.read(records(payloads)).to_dict() == expected_columns(payloads)


def test_values_of_every_size_follow_one_another(records):
    sizes = [
        *range(1, 300),
        *range(16_360, 16_400),
        *random.Random(0).choices(range(1, 300), k=300),
    ]
    payloads = [
        example(
            {"s": [b"x" * n], "f": [0.5] * (n % 70 + 1), "i": [-(n % 2) << n % 64, n] * (n % 9 + 1)}
        )
        for n in sizes
    ]
    assert tb.read(records(payloads)).to_dict() == expected_columns(payloads)


def test_a_pair_may_lack_its_key_or_value_or_have_unknown_fields(records):
    seven = sized(2, sized(3, b"\x08\x07"))
    pairs = sized(1, seven), sized(1, sized(1, b"a")), sized(1, sized(1, b"b"), UNKNOWN[0], seven)
    assert tb.read(records([sized(1, *pairs)])).to_dict() == {"": [7], "a": [None], "b": [7]}


@pytest.mark.parametrize(
    "payload",
    [
        b"\x0a\x05ab",
        b"\x00\x00",
        b"\x0f",
        b"\x3c",
        b"\x3b\x44",
        b"\x3b" * 5000 + b"\x3c" * 5000,
        b"\x20" + b"\x80" * 10 + b"\x01",
        b"\x0a" + varint(2**63),
        sized(1, pair(b"\xff", sized(3, b"\x08\x01"))),
        sized(1, pair(b"f", sized(2, sized(1, bytes(5))))),
        sized(1, pair(b"x", sized(3, sized(1, b"\x01\x80")))),
        sized(1, pair(b"x", sized(3, sized(1, bytes(27), b"\x80" * 10, b"\x01")))),
        sized(1, pair(b"x", sized(3, b"\x08\x02")), pair(b"new", sized(1, b"\x0a\x05a"))),
        sized(2, pair(b"steps", sized(1, sized(3, b"\x08")))),
    ],
    ids=lambda payload: payload[:24].hex(),
)
def test_what_protobuf_refuses_is_a_bad_record(records, payload):
    with pytest.raises(DecodeError):
        SequenceExample.FromString(payload)
    path = records([example({"x": [1]}), payload, example({"x": [3]})])
    with pytest.raises(tb.FormatError, match="record 2, offset 30"):
        tb.read(path)
    with pytest.warns(tb.TabularWarning):
        frame = tb.read(path, on_error="skip")
    assert frame.to_dict() == {"x": [1, 3]}
