"""One dictionary for a text column across its blocks, for as long as its strings repeat."""

from __future__ import annotations

import threading

from tabular.column import BytesColumn, DictionaryColumn, types
from tabular.column.dictionary import DictionaryBuilder
from tabular.thresholds import thresholds

_LONGEST_AVERAGE = 256
_MOST_BYTES = 1 << 25
# Strings that are drawn from many take a while to start repeating.
_TRIAL_ROWS = 1 << 19


class Vocabulary:
    """Any thread may `encode`. Codes never change, so a later dictionary serves earlier ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._builder: DictionaryBuilder | None = DictionaryBuilder(types.string)
        self._rows = 0
        self.dictionary: BytesColumn | None = None

    def suits(self, rows: int, size: int) -> bool:
        """Whether to encode so many strings, of this size in all."""
        is_enough = self._rows + rows >= thresholds.json_least_encoded_rows
        return self._builder is not None and is_enough and size <= _LONGEST_AVERAGE * rows

    def encode(self, text: BytesColumn, count: int) -> DictionaryColumn | None:
        """The column, which has `count` strings, as codes; None once that has stopped paying."""
        with self._lock:
            if (builder := self._builder) is None:
                return None
            codes = builder.add(text)
            self._rows += count
            if self.dictionary is None or len(self.dictionary) < len(builder):
                most = self._rows * (0.97 if self._rows < _TRIAL_ROWS else 0.5)
                dictionary = builder.dictionary()
                if len(builder) > most or dictionary.data.nbytes > _MOST_BYTES:
                    self._builder = None
                    return None
                self.dictionary = dictionary
            return DictionaryColumn(codes, self.dictionary, text.validity)


class Vocabularies(dict[tuple[str, ...], Vocabulary]):
    """A vocabulary for each text column, made on first use."""

    def __missing__(self, trail: tuple[str, ...]) -> Vocabulary:
        # Unlike a defaultdict, this gives the same one to two threads that ask at once.
        return self.setdefault(trail, Vocabulary())
