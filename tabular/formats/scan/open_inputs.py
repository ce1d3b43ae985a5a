"""Opening inputs: each becomes a file of plain bytes with a known format."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import groupby
from math import inf
from typing import NamedTuple

from tabular.devices.pool import parallel_map
from tabular.errors import FormatError
from tabular.formats import registry
from tabular.formats.protocol import Format, ReadOptions
from tabular.formats.rejects import Rejects
from tabular.formats.scan.detection import detect_compression, detect_format
from tabular.formats.storage.compression import compression_by_suffix
from tabular.formats.storage.file import HEAD_BYTES, File
from tabular.formats.storage.sources import Input
from tabular.progress import Progress

_USUAL_COMPRESSION = 5
_DISK_FULL = errno.ENOSPC, errno.EDQUOT


class Opened(NamedTuple):
    input: Input
    file: File
    format: Format


class _NoRoomError(Exception):
    """The temporary copies of the inputs would not fit together in the given room."""


def open_inputs(
    inputs: Sequence[Input],
    format: Format | None,
    rejects: Rejects,
    at_least: int | None = None,
    room: int | None = None,
) -> list[Opened]:
    """Each input that holds data, decompressed wholly or for `at_least` bytes."""
    if format and lists_files(format):
        from tabular.formats.storage.file_list import list_files

        return [Opened(found, found.file(), format) for found in list_files(inputs)]
    inputs = wanted_inputs(inputs, format)
    copied: list[int] = []

    def attempt(found: Input) -> Opened | FormatError | None:
        if room is not None:
            found = copy(found)  # giving up drops it, and its temporary copy with it
        try:
            opened = open_input(found, format, rejects, at_least)
        except FormatError as error:
            if room is not None and getattr(error.__cause__, "errno", None) in _DISK_FULL:
                raise _NoRoomError from None
            return error
        if room is not None and opened and opened.file is not found.stored:
            copied.append(opened.file.size)
            if sum(copied) > room:
                raise _NoRoomError
        return opened

    # Handing a file to a thread takes longer than opening it in place.
    in_place = [_open_in_place(found, format) for found in inputs]
    others = [found for found, outcome in zip(inputs, in_place, strict=True) if outcome is None]
    with Progress(f"Opening {others[0].name}" if others else "", len(others)) as work:
        later = iter(parallel_map(work.counting(attempt), others))
    return accepted(inputs, [outcome or next(later) for outcome in in_place], format, rejects)


def lists_files(format: Format | None) -> bool:
    """Whether each file is a row, and so is neither recognised nor decompressed."""
    return format is not None and format.name == "files"


def _open_in_place(found: Input, format: Format | None) -> Opened | FormatError | None:
    """None unless it is a local file that is neither empty nor compressed."""
    if (file := found.stored) is None or file.url or found.compression or not file.size:
        return None
    try:
        if detect_compression(head := file.read_head()):
            return None
        return Opened(found, file, _format_of(file, head, format))
    except FormatError as error:
        return error


def open_if_room(
    inputs: Sequence[Input], format: Format | None, rejects: Rejects, most_bytes: float = inf
) -> list[Opened] | None:
    """`open_inputs`; None if shards must be copied anew for each pass, a few at a time."""
    if len(inputs) < 2 or not all(found.is_shareable for found in inputs):
        return open_inputs(inputs, format, rejects)
    room = min(_free_temporary_bytes() // 4, most_bytes)
    packed = [found.stored for found in inputs if compression_by_suffix(found.name)]
    if _USUAL_COMPRESSION * sum(file.size for file in packed if file) > room:
        return None
    # Only decompressing tells the true size.
    with suppress(_NoRoomError):
        return open_inputs(inputs, format, rejects, room=int(room))
    return None


def _free_temporary_bytes() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:  # files that are read in place need no temporary folder
        return 0


def wanted_inputs(inputs: Sequence[Input], format: Format | None) -> Sequence[Input]:
    may_be_model = format is None or format.name in ("safetensors", "pytorch", "gguf")
    marks = ".safetensors", "_model", ".gguf"
    if may_be_model and any(mark in x.name for x in inputs for mark in marks):
        from tabular.formats.scan.checkpoints import is_model_folder, model_inputs, whole_models

        inputs = model_inputs(inputs, format) if is_model_folder(inputs) else whole_models(inputs)
    return [found for found in inputs if not (format and _is_bystander(found, format))] or inputs


def accepted(
    inputs: Sequence[Input],
    outcomes: Sequence[Opened | FormatError | None],
    format: Format | None,
    rejects: Rejects,
) -> list[Opened]:
    """The inputs that opened. The others are errors or rejects, unless it is right to be empty."""
    if not any(outcomes):
        named = {_headerless_format(found, format) for found in inputs}
        if len(named) == 1 and (name := named.pop()):
            return [Opened(found, found.file(), registry.get_format(name)) for found in inputs]
    opened = [outcome for outcome in outcomes if isinstance(outcome, Opened)]
    for found, outcome in zip(inputs, outcomes, strict=True):
        if outcome is None and not (opened and opened[0].format.of_records):
            outcome = FormatError(found.name, "the file is empty")
        if isinstance(outcome, FormatError):
            if not opened or isinstance(outcome.__cause__, OSError):
                raise outcome
            rejects.add(outcome)
    _check_folders_hold_one_format(opened)
    return opened


def _headerless_format(found: Input, asked: Format | None) -> str | None:
    """The format of an empty file, if it is one in which no rows take no bytes."""
    named = registry.format_by_suffix(found.name, plugins=False)
    format = (
        named if asked is None or (asked.name, named and named.name) == ("json", "jsonl") else asked
    )
    return format.name if format and format.name in ("jsonl", "tfrecord", "lines") else None


def options_for(format: Format, options: ReadOptions) -> ReadOptions:
    """The options without the settings of other formats."""
    own = {name: value for name, value in options.settings.items() if name in format.read_settings}
    return replace(options, settings=own)


def join_small_files(opened: Sequence[Opened], options: ReadOptions) -> list[Opened]:
    """The same rows, with neighbours as one file where their format can read them so."""

    def likeness(each: Opened) -> tuple[Format, tuple[str, ...], bool]:
        is_in_place = each.file is each.input.stored and each.file.url is None
        # Only a folder's name can give its files a column of their own.
        folders = tuple(name for name in each.input.folders if "=" in name)
        return each.format, folders, is_in_place and each.input.is_shareable

    if options.source_column is not None:
        return list(opened)
    result: list[Opened] = []
    for (format, folders, is_local), group in groupby(opened, likeness):
        run = list(group)
        if not (format.join and is_local and len(run) > 1):
            result += run
            continue
        by_file = {each.file: each for each in run}
        for file in format.join([each.file for each in run], options_for(format, options)):
            whole = Input(file.name, folders=folders, stored=file, is_shareable=True)
            result.append(by_file.get(file) or Opened(whole, file, format))
    return result


def _is_bystander(found: Input, format: Format) -> bool:
    """Whether a file in a folder is named as another format than the one asked for."""
    if found.stored and found.stored.context:  # a checkpoint's index is named as JSON
        return False
    if format.fits_any_file:
        return False
    named = found.in_folder and registry.format_by_suffix(found.name, plugins=False)
    is_other = named and registry.family(named) != registry.family(format)
    return bool(named and is_other and {*named.suffixes}.isdisjoint(format.suffixes))


def open_input(
    found: Input, format: Format | None, rejects: Rejects, at_least: int | None = None
) -> Opened | None:
    """One input, or None if it is empty."""
    file = found.file(at_least)
    if found.damage and not (rejects.skipping and file.size):
        raise FormatError(found.name, str(found.damage))
    if not file.size:
        return None
    format = _format_of(file, file.read_head(), format)
    if found.damage:
        file = _salvaged(found, file, format, rejects)
    return Opened(found, file, format)


def _format_of(file: File, head: bytes, asked: Format | None) -> Format:
    """The format asked for, or its sibling that the bytes show: the stream form of Arrow, say."""
    if asked is None:
        return detect_format(file, head)
    if asked.name == "json" and (named := registry.format_by_suffix(file.name, plugins=False)):
        asked = named if named.name == "jsonl" else asked  # the bytes of the two can be the same
    if asked.fits_any_file or asked.name not in registry.BUILT_IN or asked.recognises(head):
        return asked
    for other in registry.built_in_formats():
        if registry.family(other) == registry.family(asked) and other.recognises(head):
            return other
    try:
        actual = detect_format(file, head)
    except FormatError:
        return asked
    if registry.family(actual) not in ("csv", "json") and actual.recognises(head):
        raise FormatError(file.name, f"it is {actual.name}, but was to be read as {asked.name}")
    return asked


def _salvaged(found: Input, file: File, format: Format, rejects: Rejects) -> File:
    """What can be trusted of a file whose compression is damaged."""
    error = FormatError(found.name, str(found.damage), offset=file.size)
    if format.name == "tfrecord":  # its records have checksums of their own
        rejects.add(error)
        return file
    if not format.of_records or not (found.damage and found.damage.cut):
        raise error
    start = max(file.size - HEAD_BYTES * 16, 0)
    lines, newline, cut_line = file.read(start, file.size).rpartition(b"\n")
    if not newline:
        raise error
    rejects.add(error, cut_line)
    os.truncate(file.path, start + len(lines) + 1)
    return found.file()


def _check_folders_hold_one_format(opened: Sequence[Opened]) -> None:
    families = {registry.family(each.format): each for each in opened if each.input.in_folder}
    if len(families) > 1:
        first, second, *_ = families.values()
        raise FormatError(
            second.file.name,
            f"it is {second.format.name}, but {first.file.name} is {first.format.name}",
            detail="Pick the files in this folder with a glob, or with format=.",
        )
