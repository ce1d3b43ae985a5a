"""What passes have learnt of a whole file, and the memory of it from one `scan` to the next."""

from __future__ import annotations

from collections.abc import Hashable

from tabular.formats.file import File
from tabular.formats.protocol import ReadOptions
from tabular_io.csv.settings import Settings
from tabular_io.csv.survey import Survey
from tabular_io.csv.walk import Span

_MOST_FILES = 1024


class Findings:
    """The facts in `survey` are complete for the `examined` columns."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.spans: list[Span] | None = None
        self.examined: set[int] = set()
        #: The columns whose digits have been counted.
        self.counted: set[int] = set()
        self.has_faults = False

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans or ())


#: A file's true encoding, whether all its cells are quoted, and its findings.
Memory = tuple[str, bool, Findings]
_memories: dict[Hashable, Memory] = {}


def key_of(file: File, settings: Settings, options: ReadOptions) -> Hashable:
    schema = tuple(options.schema.items())
    return file.cache_key, settings, schema, options.limits, options.rejects.skipping


def recall(key: Hashable) -> Memory | None:
    return _memories.get(key)


def keep(key: Hashable, memory: Memory) -> None:
    """Remember a file, forgetting those that were used longest ago."""
    _memories.pop(key, None)
    _memories[key] = memory
    for old in list(_memories)[:-_MOST_FILES] if len(_memories) > _MOST_FILES else ():
        _memories.pop(old, None)
