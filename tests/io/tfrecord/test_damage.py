import random
import warnings
from contextlib import suppress

import pytest
from google.protobuf.message import DecodeError

import tabular as tb
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tests.io.tfrecord.oracle import example, framed, header, parse, streamed

PAYLOADS = [example({"k": [k], "name": [b"n%02d" % k]}) for k in range(100)]
RECORD_BYTES = len(PAYLOADS[0]) + 16


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def salvaged(path, **options):
    """The keys that come back, and the records skipped."""
    dataset = open_dataset(path, on_error="skip", **options)
    batch = dataset.read(Request())[1]
    return batch["k"].values.numpy().tolist(), dataset.rejects.listed()


@pytest.mark.parametrize("record", [0, 50, 99])
def test_any_flipped_bit_costs_one_record(records, record):
    data, offset = framed(PAYLOADS), record * RECORD_BYTES
    for bit in range(8 * offset, 8 * (offset + RECORD_BYTES), 1 if record == 50 else 5):
        keys, [reject] = salvaged(records(damaged := flipped(data, bit)), format="tfrecord")
        assert keys == [k for k in range(100) if k != record]
        assert (reject.record, reject.offset) == (record + 1, offset)
        assert reject.data == damaged[offset : offset + RECORD_BYTES]


@pytest.mark.parametrize(
    ("byte", "part"), [(0, "length"), (9, "length"), (14, "data"), (-1, "data")]
)
def test_a_failed_crc_names_the_record_and_offset(records, small_blocks, byte, part):
    offset = 70 * RECORD_BYTES
    path = records(flipped(framed(PAYLOADS), 8 * (offset + byte % RECORD_BYTES)))
    with pytest.warns(tb.TabularWarning, match="1 bad record"):
        assert len(tb.read(path, on_error="skip").rejects) == 1
    assert sum(map(len, streamed(path, on_error="skip"))) == 99
    for read in tb.read, streamed, lambda path: tb.read_tfrecord(path, raw=True):
        with pytest.raises(tb.FormatError, match=f"{part} fails its CRC") as caught:
            read(path)
        assert (caught.value.record, caught.value.offset) == (71, offset)


def test_a_file_cut_inside_a_record_is_refused(records):
    data = framed(PAYLOADS[:3])
    for size in range(2 * RECORD_BYTES + 1, len(data)):
        with pytest.raises(tb.FormatError, match=r"record 3.*cut short"):
            tb.read(path := records(data[:size]))
        assert salvaged(path)[0] == [0, 1]


@pytest.mark.parametrize("length", [2**31 + 5, 2**63, 2**64 - 1])
def test_a_huge_declared_length_allocates_nothing(records, length):
    with pytest.raises(tb.FormatError, match="cut short"):
        tb.read(path := records(header(length) + framed(PAYLOADS[:2])))
    assert salvaged(path)[0] == [0, 1]


@pytest.mark.parametrize("filler", [b"", bytes(9000), random.Random(0).randbytes(700)], ids=len)
def test_reading_resumes_after_lost_or_added_bytes(records, small_blocks, filler):
    data = framed(PAYLOADS)
    path = records(data[: 20 * RECORD_BYTES + 15] + filler + data[23 * RECORD_BYTES - 9 :])
    keys, [reject] = salvaged(path)
    assert (keys, reject.record) == ([*range(20), *range(23, 100)], 21)
    assert sum(map(len, streamed(path, on_error="skip"))) == 97


def test_salvage_does_not_take_records_from_inside_a_payload(records):
    data = framed([PAYLOADS[0], example({"file": [framed(PAYLOADS[50:53])]}), PAYLOADS[1]])
    for byte in range(RECORD_BYTES, RECORD_BYTES + 14):
        assert salvaged(records(flipped(data, 8 * byte + 2)))[0] == [0, 1]


@pytest.mark.parametrize("kind", ["int8", "list<int8>", "int8[1]"])
def test_a_value_that_its_declared_type_cannot_hold_is_a_bad_record(records, kind):
    path = records([example({"k": [k], "x": [1000 if k in (2, 6) else k]}) for k in range(8)])
    with pytest.raises(tb.FormatError, match=r"record 3, offset \d+: feature 'x': .*1000"):
        tb.read(path, schema={"x": kind})
    keys, rejects = salvaged(path, schema={"x": kind})
    assert (keys, [reject.record for reject in rejects]) == ([0, 1, 3, 4, 5, 7], [3, 7])


def test_a_good_record_after_two_cut_ones_is_kept(records):
    cut = framed(PAYLOADS[:1])[:14]
    assert salvaged(records(cut + cut + framed(PAYLOADS[:3])))[0] == [0, 1, 2]


def test_overlapping_bad_records_are_not_each_checked(records):
    keys, rejects = salvaged(records(header(12_000) * 3000 + bytes(12_004) + framed(PAYLOADS)))
    assert keys == list(range(100))
    assert len(rejects) < 30


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        wild = bytes([rng.choice([0, 1, 8, 10, 13, 18, 26, 127, 128, 255, rng.randrange(256)])])
        copied = data[rng.randrange(len(data)) :][:12]
        data[at : at + rng.choice([0, 1, 1, 1, 1, 5])] = rng.choice([wild, wild, wild, copied, b""])
    return bytes(data)


def rich_example(k):
    context = {"k": [k], "big": [-k, 2**40], "f": [0.5] * 40, "s": ["ü".encode() * k]}
    return example(context, {"steps": [[k, 1], int], "words": [[b"a"], [b"bc"]]})


def test_a_mutated_file_gives_a_frame_or_our_error(records, small_blocks):
    rng, payloads = random.Random(1), list(map(rich_example, range(6)))
    frames = 0
    for trial in range(300):
        if trial % 3:  # with sound CRCs, so that the damage reaches the parser
            path = records([mutated(rng, p) if rng.random() < 0.4 else p for p in payloads])
        else:
            path = records(mutated(rng, framed(payloads)))
        options = {
            "on_error": rng.choice(["raise", "skip"]),
            "schema": rng.choice([None, None, {"f": "float32[40]", "s": "string"}]),
        }
        with warnings.catch_warnings(action="ignore"), suppress(tb.TabularError):
            streamed(path, **options) if trial % 2 else tb.read(path, **options).to_dict()
            frames += 1
    assert frames > 100


def test_we_and_protobuf_refuse_the_same_mutated_messages(records):
    rng, refused = random.Random(2), []
    payloads = [mutated(rng, rich_example(k % 5)) if k else rich_example(0) for k in range(3000)]
    for number, payload in enumerate(payloads, 1):
        try:
            parse(payload)
        except DecodeError:
            refused.append(number)
    dataset = open_dataset(records(payloads), on_error="skip")
    dataset.read(Request(columns=()))
    assert [reject.record for reject in dataset.rejects.listed()] == refused
    assert 500 < len(refused) < 2900
