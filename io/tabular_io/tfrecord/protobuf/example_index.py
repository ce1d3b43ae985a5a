"""A block of Examples, parsed: which features it has, and where their values lie."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tabular.jit import Array
from tabular_io.tfrecord.inference.feature_usage import FeatureKey, Usage
from tabular_io.tfrecord.protobuf.entries import (
    ENTRIES,
    KINDS,
    REPLACED,
    TALLY_WORDS,
    Entries,
    FeatureKind,
    tally_entries,
)
from tabular_io.tfrecord.protobuf.example_parser import ENTRIES_FULL, NAMES_FULL, parse_records
from tabular_io.tfrecord.protobuf.feature_names import FEATURE_WORDS, IS_LIST, FeatureNames
from tabular_io.tfrecord.scanner.tfrecord_scanner import TfrecordBlock

RAW_HINT = "raw=True reads other payloads as one binary column"
_HINT = f'{RAW_HINT}; on_error="skip" keeps the other records.'


class Tally(NamedTuple):
    """What `tally_entries` found for one kind of one feature."""

    slot: int
    entries: int
    filled: int
    values: int
    nbytes: int
    fewest: int
    most: int
    first_filled: int


class Index:
    """The Examples of a block. Row `i` has the entries from `ends[i]` up to `ends[i + 1]`.

    Payloads that are no Examples go to the rejects, and are left out of `block`.
    """

    def __init__(self, block: TfrecordBlock) -> None:
        self._parse(block)
        if garbled := [key for key in self.tallies if not _is_text(key.name)]:
            slots = [tally.slot for key in garbled for tally in self.tallies[key].values()]
            reason = "a feature's name is not UTF-8"
            self.drop(dict.fromkeys(self.rows_of(self.entries_in(slots)), reason), _HINT)
        block.options.limits.check("columns", len(self.tallies), block.file.name)

    def __len__(self) -> int:
        return len(self.block)

    def entries_in(self, slots: Iterable[int]) -> Array:
        """The positions of the entries in these slots."""
        return np.flatnonzero(np.isin(self.entries.slots, list(slots)))

    def rows_of(self, entries: Array | list[int]) -> list[int]:
        rows: list[int] = (np.searchsorted(self.ends, entries, side="right") - 1).tolist()
        return rows

    def drop(self, reasons: Mapping[int, str], detail: str) -> None:
        """Reject some rows, each for its reason."""
        kept = np.ones(len(self), np.bool_)
        for row in sorted(reasons):
            self.block.reject(row, reasons[row], detail)
            kept[row] = False
        self._parse(self.block.select(kept))

    def first_rows(self) -> dict[tuple[FeatureKey, int], int]:
        """For each feature and kind, the first row that has such values; earliest first."""
        firsts = sorted(
            (tally.first_filled, key, kind)
            for key, tallies in self.tallies.items()
            for kind, tally in tallies.items()
            if tally.filled and kind != FeatureKind.STEPS
        )
        rows = self.rows_of([entry for entry, _, _ in firsts])
        return {(key, kind): row for (_, key, kind), row in zip(firsts, rows, strict=True)}

    def _parse(self, block: TfrecordBlock) -> None:
        self.block = block
        self.ends = block.workspace.working(len(block) + 1, np.int64)
        malformed = block.workspace.working(len(block), np.bool_)
        features = self._list_entries(malformed)
        self.slot_count = len(features) * KINDS
        self.tallies = self._tally(features)
        self.usages = {key: _usage(tallies) for key, tallies in self.tallies.items()}
        if malformed.any():
            reason = "the record is not an Example or a SequenceExample"
            self.drop(dict.fromkeys(np.flatnonzero(malformed).tolist(), reason), _HINT)

    def _list_entries(self, malformed: Array) -> Array:
        """Set `entries`, and return the row of words of each feature."""
        block, lend = self.block, self.block.workspace.working
        payloads = block.data, block.size, block.records.starts, block.records.stops
        most_entries, most_names = min(block.size // 8 + 64, 1 << 20), 256
        while True:
            entries = Entries(
                *(lend(most_entries, kind) for kind in (np.int32, np.int32, np.int64))
            )
            features = np.zeros((most_names, FEATURE_WORDS), np.int64)
            names = FeatureNames(np.zeros(4 * most_names, np.int32), features)
            count, named, self.foreign = parse_records(
                *payloads, entries, names, self.ends, malformed
            )
            if count == ENTRIES_FULL:
                most_entries *= 4
            elif count == NAMES_FULL:
                most_names *= 8
            else:
                self.entries = Entries(*(array[:count] for array in entries))
                return features[:named]

    def _tally(self, features: Array) -> dict[FeatureKey, dict[int, Tally]]:
        words = np.zeros((self.slot_count, TALLY_WORDS), np.int64)
        tally_entries(self.block.data, self.entries, words)
        words[REPLACED] = 0
        slots = np.flatnonzero(words[:, ENTRIES])
        names, data = features[slots // KINDS, : IS_LIST + 1].tolist(), self.block.data.data
        tallies: dict[FeatureKey, dict[int, Tally]] = {}
        for slot, name, row in zip(slots.tolist(), names, words[slots].tolist(), strict=True):
            start, size, is_list = name
            key = FeatureKey(
                str(data[start : start + size], "utf-8", "surrogateescape"), bool(is_list)
            )
            tallies.setdefault(key, {})[slot % KINDS] = Tally(slot, *row)
        return tallies


def _usage(tallies: Mapping[int, Tally]) -> Usage:
    kinds, empty_kinds, fewest, most = Usage()
    for kind, tally in tallies.items():
        if kind != FeatureKind.STEPS:
            empty_kinds |= (tally.filled < tally.entries) << kind
            if tally.filled:
                kinds |= 1 << kind
                fewest, most = min(fewest, tally.fewest), max(most, tally.most)
    return Usage(kinds, empty_kinds, fewest, most)


def _is_text(name: str) -> bool:
    return name.isascii() or not any("\udc80" <= character <= "\udcff" for character in name)
