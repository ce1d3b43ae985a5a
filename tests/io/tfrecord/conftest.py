from itertools import count

import pytest

from tests.io.tfrecord.oracle import framed
from tests.thresholds import set_thresholds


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
def small_blocks():
    """Lets a small file have many blocks, and so many seams."""
    set_thresholds(
        tfrecord_split_bytes=500, tfrecord_read_ahead_bytes=40, tfrecord_sample_records=5
    )
