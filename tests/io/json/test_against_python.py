"""Random records, whole and mutated, against Python's own `json`."""

import json
import re
from random import Random

import pytest

import tabular as tb
from tests.io.json.support import as_lines, expected_table, random_records, use_tiny_chunks

pytestmark = pytest.mark.filterwarnings("ignore::tabular.errors.TabularWarning")


def arranged(random, records, ensure_ascii=True):
    """The records as the text of a file, and the options that read it."""
    style = random.choice([{}, {"separators": (",", ":")}, {"indent": 0}, {"indent": 3}])
    style = {**style, "ensure_ascii": ensure_ascii}
    wrapped = {"a": records[:2], "data": {"rows": records, "z": [{"rows": 1}]}}
    return random.choice(
        [
            (as_lines(records, **style), {}),
            ("".join(json.dumps(record, **style) for record in records), {}),
            (json.dumps(records, **style), {}),
            (json.dumps(wrapped, **style), {"key": "data.rows"}),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_records(read, seed):
    random = Random(seed)
    use_tiny_chunks(random.choice([16, 100, 700, 1 << 20]))
    records, ensure_ascii = random_records(random, random.randrange(2, 30)), random.random() < 0.5
    text, options = arranged(random, records, ensure_ascii)
    expected = expected_table(records, ensure_ascii)
    assert repr(read(text, **options).to_dict()) == repr(expected)
    name = random.choice(list(expected))
    assert read(text, columns=[name], **options).to_dict() == {name: expected[name]}


def test_floats_are_correctly_rounded(read):
    random = Random(0)

    def numeral():
        whole, places = random.randrange(10 ** random.randrange(1, 20)), random.randrange(1, 22)
        return f"{random.choice(['', '-'])}{whole}.{random.randrange(10**places):0{places}}"

    texts = [numeral() for _ in range(20_000)]
    assert read(f"[{','.join(texts)}]").to_dict()["value"] == list(map(float, texts))


def mutated(random, data):
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(data) + 1)
        inserted = random.choice([b"", bytes([random.choice(b'{}[]",:\\ \n0-.eu\0\xff\xc3')])])
        data = data[:at] + inserted + data[at + random.choice([0, 1, 1, 5, len(data)]) :]
    return data


def top_level_values(data):
    """What Python makes of some JSON values one after another; None if they are not that."""
    try:
        text, values, end = data.decode(), [], 0
        while (end := re.compile(r"[ \t\r\n]*").match(text, end).end()) < len(text):
            value, end = json.JSONDecoder().raw_decode(text, end)
            values.append(value)
    except ValueError:
        return None
    return values


@pytest.mark.parametrize("seed", range(20))
def test_mutations_give_a_frame_or_an_error_and_only_json_is_accepted(write, seed):
    random = Random(seed)
    text, options = arranged(random, random_records(random, 5), ensure_ascii=seed % 2)

    def outcome(path, size, **more):
        use_tiny_chunks(size)
        try:
            return repr(tb.read(path, format="json", **options, **more).to_dict())
        except tb.TabularError as error:
            return error

    for _ in range(15):
        data = mutated(random, text.encode())
        path, size = write(data), random.choice([30, 200])
        strict = outcome(path, size)
        assert str(strict) == str(outcome(path, 1 << 20))
        if top_level_values(data) is None:
            assert isinstance(strict, tb.TabularError)
        elif isinstance(strict, tb.TabularError):
            assert re.search("surrogate|like the others|empty|no array or object", str(strict))
        skipped = outcome(path, size, on_error="skip")
        assert str(skipped) == str(outcome(path, 1 << 20, on_error="skip"))
        assert isinstance(strict, tb.TabularError) or skipped == strict
