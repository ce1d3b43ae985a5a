import random

import numpy as np

from tabular.text.parsing.utf8 import first_invalid

EDGES = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF5]


def test_the_first_fault_is_where_python_finds_it():
    rng = random.Random(0)
    for _ in range(10_000):
        letters = rng.choice(["a" * 40 + "é", "aé€😀\ud7ff\U0010ffff\u0800"])
        raw = bytearray(
            "".join(rng.choices(letters, k=rng.randrange(1, rng.choice([150, 600])))).encode()
        )
        at = rng.randrange(len(raw))
        raw[at : at + rng.randrange(3)] = rng.choices(EDGES, k=rng.randrange(5))
        try:
            raw.decode()
            expected = -1
        except UnicodeDecodeError as error:
            expected = error.start
        assert first_invalid(np.frombuffer(raw, np.uint8), 0, len(raw)) == expected, raw
