"""Atomic commit of several files by a rollback journal, since no file system or store has one.

The old files are copied aside, and a journal that lists them is written. While it exists, readers
take those copies for the output. The new files are put in place, and removing the journal publishes
them all at once. A journal that a dead writer left is undone by the next writer.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.file import AccessError, File
from tabular.formats.storage.folders import Folder, LocalFolder
from tabular.formats.storage.listing import ListedFile
from tabular.formats.storage.stores import shown_url

_SHARD = re.compile(r"(.*)-\d{5}-of-\d{5}((?:\.[^/]*)?)", re.DOTALL)
_HIDDEN_FOLDER = re.compile(r"\.tabular-[0-9a-f]+")
_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[^/\0]+" if os.sep == "/" else r"(?!\.\.?\Z)[^/\\:\0]+")
#: The index of the shards of `model.safetensors` has that name, and then this.
INDEX_SUFFIX = ".index.json"
_VERSION = 1
_MOST_LISTINGS = 8
_FILES_FOR_A_LISTING = 4


class Journal(NamedTuple):
    """`copies` is the inner folder that holds the `old` files."""

    copies: str
    old: list[str]
    new: list[str]


def hidden_name() -> str:
    """A new name for an inner folder, which readers pass over."""
    return f".tabular-{os.urandom(8).hex()}"


def is_shard(name: str) -> bool:
    return "-of-" in name and _SHARD.fullmatch(name) is not None


def journal_name(file_name: str) -> str:
    """The shards of one output have one journal, however many they are, and so has their index."""
    shard = _SHARD.fullmatch(file_name := file_name.removesuffix(INDEX_SUFFIX))
    return f".{shard[1] + shard[2] if shard else file_name}.journal"


def is_earlier_copy(file: File) -> bool:
    """Whether this was set aside by a write that has not finished."""
    return file.is_on_disk and _HIDDEN_FOLDER.fullmatch(file.path.parent.name) is not None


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
        # A checkpoint in one file would hide the shards that replace it.
        whole = (name.removesuffix(INDEX_SUFFIX) for name in names if name.endswith(INDEX_SUFFIX))
        old += filter(folder.has, whole) if are_shards else ()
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


# The reader's side: a snapshot of an output's files as they were at one moment.


def list_snapshot(listing: Callable[[], list[list[ListedFile]]]) -> list[list[ListedFile]]:
    """Each source's published files. A listing takes time, so shards must be seen twice alike."""
    seen = None
    for _ in range(_MOST_LISTINGS):
        journals: dict[tuple[Folder, str], Journal | None] = {}
        sources = [list(_list_published(entries, journals)) for entries in listing()]
        shards = [e for entries in sources for e in entries if is_shard(e.name)]
        versions = [(e.name, e.file.identity[1:] if e.file else e.version) for e in shards]
        if not shards or versions == seen:
            return sources
        seen = versions
    raise AccessError(shards[0].name, "the shards keep changing; read them once they are written")


def _list_published(
    entries: Sequence[ListedFile], journals: dict[tuple[Folder, str], Journal | None]
) -> Iterator[ListedFile]:
    """The entries, with the earlier files in place of those that a writer is still replacing."""
    done = set()
    if _has_no_journals(entries):
        yield from entries
        return
    for entry in entries:
        place = entry.folder, journal_name(entry.key)
        # In a store only shards are worth the request.
        is_sharded = is_shard(entry.key) or entry.key.endswith(INDEX_SUFFIX)
        if place not in journals and (is_sharded or isinstance(entry.folder, LocalFolder)):
            with entry.folder.reading(entry.name):
                journals[place] = read_journal(*place)
        journal = journals.get(place)
        if journal is None or not (entry.key in journal.new or entry.key in journal.old):
            yield entry
        elif entry.pattern is None or not any(map(is_shard, journal.new[-1:])):
            if entry.key not in journal.old:
                raise unfinished(entry.name)
            yield _copy(entry, journal, entry.key)
        elif place not in done:
            done.add(place)
            names = [name for name in journal.old if fnmatchcase(name, entry.pattern)]
            yield from (_copy(entry, journal, name) for name in names)


def _has_no_journals(entries: Sequence[ListedFile]) -> bool:
    """For many files in few local folders, listing those is quicker than asking about each file."""
    folders = {id(entry.folder): entry.folder for entry in entries}.values()
    paths = [folder.path for folder in folders if isinstance(folder, LocalFolder)]
    if len(paths) < len(folders) or len(entries) < _FILES_FOR_A_LISTING * len(paths):
        return False
    with suppress(OSError):
        return not any(name.endswith(".journal") for path in paths for name in os.listdir(path))
    return False


def unfinished(name: str) -> AccessError:
    return AccessError(name, "the write that makes this has not finished, or was killed")


def _copy(neighbour: ListedFile, journal: Journal, old: str) -> ListedFile:
    name, key = neighbour.name.removesuffix(neighbour.key) + old, f"{journal.copies}/{old}"
    with neighbour.folder.reading(name):
        file = neighbour.folder.file(key, name)
    return neighbour._replace(name=name, key=key, file=file, version=None)
