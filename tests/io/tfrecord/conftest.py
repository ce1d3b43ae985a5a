from itertools import count

import pytest

from tabular_io.tfrecord import blocks, table
from tests.io.tfrecord.oracle import framed


@pytest.fixture
def records(tmp_path):
    """Makes a file from a list of payloads, or from its very bytes."""
    numbers = count()

    def write(contents):
        path = tmp_path / f"{next(numbers):04}.tfrecord"
        path.write_bytes(contents if isinstance(contents, bytes) else framed(contents))
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Lets a small file have many blocks, and so many seams."""
    for module in blocks, table:
        monkeypatch.setattr(module, "BLOCK_BYTES", 500)
    monkeypatch.setattr(blocks, "_READ_AHEAD", 40)
    monkeypatch.setattr(table, "SAMPLE_RECORDS", 5)
