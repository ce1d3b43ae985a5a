"""What a process knows of a table whose file another one has opened."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tabular.formats import registry
from tabular.formats.distant import DistantFile
from tabular.formats.file import File
from tabular.formats.protocol import Cut, ReadOptions, Request, Table


def cuts_of(
    tasks: Sequence[tuple[DistantFile, Table, Request]], about_bytes: int, options: ReadOptions
) -> list[Sequence[Cut]]:
    """The cuts of each file's table, for the request beside it."""
    return [_cuts(file, table, request, about_bytes) for file, table, request in tasks]


def _cuts(file: DistantFile, table: Table, request: Request, about_bytes: int) -> Sequence[Cut]:
    cuts = table.cuts(request, about_bytes if file.is_divisible else None)
    if cuts is None:
        cuts = [Cut(partial(_open_whole, file.format), file.size, table.row_count)]
    # The size of a file that is read whole is what it takes to fetch it.
    return (
        cuts if file.is_divisible else [c._replace(nbytes=file.size or about_bytes) for c in cuts]
    )


def _open_whole(format: str, file: File, options: ReadOptions) -> Table:
    opener = registry.get_format(format).open
    assert opener is not None
    return opener([file], options)[0]
