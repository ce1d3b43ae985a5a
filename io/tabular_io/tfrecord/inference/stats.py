"""The statistics of the type pass: how some records use each feature."""

from __future__ import annotations

from dataclasses import dataclass, field

from tabular_io.tfrecord.inference.feature_usage import FeatureKey, Usage, merge_usages
from tabular_io.tfrecord.protobuf.example_index import Index


@dataclass
class Summary:
    """`firsts` has the number and the offset of the first record with each kind of each feature."""

    rows: int = 0
    foreign: int = 0
    usages: dict[FeatureKey, Usage] = field(default_factory=dict)
    firsts: dict[tuple[FeatureKey, int], tuple[int, int]] = field(default_factory=dict)

    def merge(self, later: Summary, shift: int = 0) -> None:
        self.rows += later.rows
        self.foreign += later.foreign
        merge_usages(self.usages, later.usages)
        for at, (number, offset) in later.firsts.items():
            self.firsts.setdefault(at, (number + shift, offset))


def summarise(index: Index) -> Summary:
    rows = index.first_rows()
    places = {row: index.block.place(row) for row in set(rows.values())}
    firsts = {at: places[row] for at, row in rows.items()}
    return Summary(len(index), index.foreign, dict(index.usages), firsts)
