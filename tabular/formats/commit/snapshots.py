"""The reader's side of `journal`: the files of an output as they were at one moment."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from tabular.formats.commit.journal import Journal, is_shard, journal_name, read_journal
from tabular.formats.storage.file import AccessError
from tabular.formats.storage.folders import Folder, LocalFolder
from tabular.formats.storage.listing import ListedFile

_MOST_LISTINGS = 8


def settled(listing: Callable[[], list[list[ListedFile]]]) -> list[list[ListedFile]]:
    """Each source's published files. A listing takes time, so shards must be seen twice alike."""
    seen = None
    for _ in range(_MOST_LISTINGS):
        journals: dict[tuple[Folder, str], Journal | None] = {}
        sources = [list(_published(entries, journals)) for entries in listing()]
        shards = [e for entries in sources for e in entries if is_shard(e.name)]
        versions = [(e.name, e.file.identity[1:] if e.file else e.version) for e in shards]
        if not shards or versions == seen:
            return sources
        seen = versions
    raise AccessError(shards[0].name, "the shards keep changing; read them once they are written")


def _published(
    entries: Sequence[ListedFile], journals: dict[tuple[Folder, str], Journal | None]
) -> Iterator[ListedFile]:
    """The entries, with the earlier files in place of those that a writer is still replacing."""
    done = set()
    for entry in entries:
        place = entry.folder, journal_name(entry.key)
        # In a store only shards are worth the request.
        if place not in journals and (is_shard(entry.key) or isinstance(entry.folder, LocalFolder)):
            with entry.folder.reading(entry.name):
                journals[place] = read_journal(*place)
        journal = journals.get(place)
        if journal is None or not (entry.key in journal.new or entry.key in journal.old):
            yield entry
        elif entry.pattern is None or not is_shard(entry.key):
            if entry.key not in journal.old:
                raise unfinished(entry.name)
            yield _copy(entry, journal, entry.key)
        elif place not in done:
            done.add(place)
            names = [name for name in journal.old if fnmatchcase(name, entry.pattern)]
            yield from (_copy(entry, journal, name) for name in names)


def unfinished(name: str) -> AccessError:
    return AccessError(name, "the write that makes this has not finished, or was killed")


def _copy(neighbour: ListedFile, journal: Journal, old: str) -> ListedFile:
    name, key = neighbour.name.removesuffix(neighbour.key) + old, f"{journal.copies}/{old}"
    with neighbour.folder.reading(name):
        file = neighbour.folder.file(key, name)
    return replace(neighbour, name=name, key=key, file=file, version=None)
