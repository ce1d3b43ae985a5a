"""Replacing several files as one, which no file system or store can do by itself.

The old files are copied aside, and a journal that lists them is written. While it exists, readers
take those copies for the output. The new files are put in place, and removing the journal publishes
them all at once. A journal that a dead writer left is undone by the next writer.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.folders import Folder
from tabular.formats.storage.stores import shown_url

_SHARD = re.compile(r"(.*)-\d{5}-of-\d{5}((?:\.[^/]*)?)", re.DOTALL)
_HIDDEN_FOLDER = re.compile(r"\.tabular-[0-9a-f]+")
_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[^/\0]+" if os.sep == "/" else r"(?!\.\.?\Z)[^/\\:\0]+")
_VERSION = 1


class Journal(NamedTuple):
    """`copies` is the inner folder that holds the `old` files."""

    copies: str
    old: list[str]
    new: list[str]


def hidden_name() -> str:
    """A new name for an inner folder, which readers pass over."""
    return f".tabular-{os.urandom(8).hex()}"


def is_shard(name: str) -> bool:
    return _SHARD.fullmatch(name) is not None


def journal_name(file_name: str) -> str:
    """The shards of one output have one journal, however many they are."""
    shard = _SHARD.fullmatch(file_name)
    return f".{shard[1] + shard[2] if shard else file_name}.journal"


def earlier_shards(folder: Folder, shard: str) -> list[str]:
    """The shards that are there now, of the output that this one belongs to."""
    journal = journal_name(shard)
    return sorted(n for n in folder.names() if is_shard(n) and journal_name(n) == journal)


def read_journal(folder: Folder, name: str) -> Journal | None:
    if (text := folder.read(name)) is None:
        return None
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        fields = json.loads(text)
        journal = Journal(*(fields[field] for field in Journal._fields))
        # Its names will be read and removed, so they must not lead out of the folder.
        is_plain = all(map(_PLAIN_NAME.fullmatch, journal.old + journal.new))
        if fields["version"] == _VERSION and is_plain and _HIDDEN_FOLDER.fullmatch(journal.copies):
            return journal
    reason = "this journal of an unfinished write is damaged, or comes from a newer version"
    detail = "Delete it and the shards beside it, and write again."
    raise FormatError(shown_url(folder.address(name)), reason, detail=detail)


def publish(folder: Folder, staged: str, names: Sequence[str], are_shards: bool) -> None:
    """Move these files up from the inner folder `staged`. Shards replace all earlier ones."""
    journal_file = journal_name(names[-1])
    if len(names) == 1 and not are_shards and not folder.has(journal_file):
        folder.move(f"{staged}/{names[0]}", names[0])
        folder.flush()
        return
    with folder.locked(f"{journal_file}.lock"):
        _undo(folder, journal_file)
        old = earlier_shards(folder, names[-1]) if are_shards else []
        old += [name for name in names if not (are_shards and is_shard(name)) and folder.has(name)]
        journal = Journal(hidden_name(), old, list(names))
        try:
            _begin(folder, journal_file, journal)
            folder.each(lambda name: folder.move(f"{staged}/{name}", name), names)
            folder.each(folder.remove, sorted({*old} - {*names}))
            _end(folder, journal_file, journal)
        except BaseException:
            # If this fails too, the journal and the copies stay, and readers get the old files.
            with suppress(Exception):
                _undo(folder, journal_file)
                folder.discard(journal.copies)
            raise


def _begin(folder: Folder, journal_file: str, journal: Journal) -> None:
    folder.make(journal.copies)
    folder.each(lambda name: folder.copy(name, f"{journal.copies}/{name}"), journal.old)
    folder.flush(journal.copies)
    scratch = folder.scratch(journal.copies)
    try:
        draft = scratch.path / journal_file
        draft.write_text(json.dumps({"version": _VERSION, **journal._asdict()}))
        folder.each(lambda name: folder.receive(draft, name), [journal_file])
    finally:
        scratch.remove()
    folder.flush()


def _end(folder: Folder, journal_file: str, journal: Journal) -> None:
    folder.flush()
    folder.each(folder.remove, [journal_file])
    folder.flush()
    folder.discard(journal.copies)


def _undo(folder: Folder, journal_file: str) -> None:
    if journal := read_journal(folder, journal_file):
        copies = folder.names(journal.copies)  # someone may have cleared hidden folders away
        kept = sorted({*journal.old} & {*copies})
        folder.each(lambda name: folder.copy(f"{journal.copies}/{name}", name), kept)
        folder.each(folder.remove, sorted({*journal.new} - {*kept}))
        _end(folder, journal_file, journal)
