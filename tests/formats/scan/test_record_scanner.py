"""The driver alone, on a toy format: each byte gives the length of the record that it starts."""

import random
import subprocess
import sys
import threading

import pytest

from tabular.devices.pool import using_threads
from tabular.errors import FormatError
from tabular.formats.scan.record_scanner import (
    Boundary,
    Loaded,
    RecordScanner,
    scan_records,
    scan_start,
)


class Lengths(RecordScanner):
    """Its guesses are mostly wrong, and a length of 0 is damage."""

    def __init__(self, lengths, split_bytes):
        self.data = b"".join(bytes([length]).ljust(length, b"\0") for length in lengths)
        self.start, self.stop, self.split_bytes = Boundary(0), len(self.data), split_bytes

    def find_boundary(self, offset, stop):
        return Boundary(offset) if offset % 5 else None

    def load(self, split, space, is_guess=False):
        position, lengths = split.start.offset, []
        while position < split.stop:
            if not self.data[position]:
                raise FormatError("toy", "damaged", record=split.before + len(lengths) + 1)
            lengths.append(self.data[position])
            position += lengths[-1]
        following = Boundary(position) if position < self.stop else None
        return Loaded(lengths, split.start, following, len(lengths))


def lengths_of(seed):
    return random.Random(seed).choices([1, 1, 2, 3, 40], k=200)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("split_bytes", [1, 7, 64, 10**6])
def test_each_record_is_visited_once_with_its_number(threads, split_bytes):
    files, steps = [lengths_of(0), [], lengths_of(1)], []

    def work(visit):
        visit.in_order(lambda: steps.append(visit.split.before))
        return list(enumerate(visit.block, visit.split.before))

    with using_threads(threads):
        scans = list(scan_records([Lengths(x, split_bytes) for x in files], work))
        assert [x for scan in scans for x in scan.result] == [
            x for f in files for x in enumerate(f)
        ]
        steps.clear()
        list(scan_records([Lengths(files[0], split_bytes)], work))
    assert steps == sorted(set(steps))
    started = scan_start(Lengths(files[0], 1), work, split_bytes)
    assert [x for scan in started for x in scan.result] == list(enumerate(files[0]))


@pytest.mark.parametrize("split_bytes", [1, 7, 64])
def test_the_first_error_is_raised_with_its_true_number(split_bytes):
    lengths = lengths_of(2)
    lengths[90] = lengths[150] = 0
    with using_threads(4), pytest.raises(FormatError, match="record 91"):
        list(scan_records([Lengths(lengths, split_bytes)], len))


def test_no_step_overtakes_a_task_that_failed():
    steps, is_reached = [], threading.Event()

    def work(visit):
        if visit.split.before == 1:
            assert is_reached.wait(30)
            raise MemoryError
        if visit.split.before == 2:
            is_reached.set()
        visit.in_order(lambda: steps.append(visit.split.before))

    with using_threads(4), pytest.raises(MemoryError):
        list(scan_records([Lengths([1] * 6, 1)], work))
    assert steps == [0]


def test_a_local_read_loads_no_code_for_clusters():
    code = (
        "import sys, tabular as tb\n"
        "for name in 'flights.csv', 'examples.tfrecord':\n"
        "    tb.read(f'samples/{name}'), tb.scan(f'samples/{name}').collect()\n"
        "print([x for x in sys.modules if x.startswith('tabular.')])"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert loaded.startswith("[") and "cluster" not in loaded and "worker" not in loaded
