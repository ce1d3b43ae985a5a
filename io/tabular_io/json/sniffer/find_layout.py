"""Layout detection from a file's start: where its rows are, and what shape they have."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tabular.errors import SchemaError, suggestion
from tabular.formats.protocol import ReadOptions
from tabular.memory.workspace import Workspace
from tabular.text.parsing.json_tokens import ARRAY, KINDS, NULL, OBJECT
from tabular_io.json.inference.path_profile import PathProfile
from tabular_io.json.scanner.found_values import Found
from tabular_io.json.scanner.json_block import JsonBlock
from tabular_io.json.scanner.json_scanner import JsonScanner
from tabular_io.json.scanner.path_tree import EXPLORE, ITEMS, KEYS, RECORD, with_children
from tabular_io.json.scanner.tape_parser import END, ENTRY, START, TAG
from tabular_io.json.scanner.walk_plan import (
    DATA,
    INDEX,
    NAMES,
    VALUE,
    JsonLayout,
    Path,
    RowShape,
    WalkPlan,
)
from tabular_io.json.sniffer.json_source import JsonSource
from tabular_io.table_finder import column_names

_SAMPLE = 1 << 16
_LONGEST_FIRST_LINE = 1 << 20
_STRINGS = re.compile(rb'"(?:[^"\\]|\\.)*+"?')
_ARRAYS_OF_OBJECTS = re.compile(rb"(?:\[\s*\]\s*)*+\[\s*\{")
_ARRAY_AFTER_ARRAY = re.compile(rb"\]\s*\[")
# Deep enough to count the items of an object's arrays, and no deeper.
_TWO_LEVELS = with_children(RECORD | KEYS, with_children(RECORD | ITEMS, RECORD))


def find_layout(source: JsonSource, options: ReadOptions, lines: bool) -> JsonLayout:
    """The file's layout. With `lines`, a lone line is a row even if it could be a whole table."""
    top = _top_path(source, lines)
    if options.key is None:
        sampled = _sample(source, top, options, may_be_columns=not lines)
        return sampled or JsonLayout(top, RowShape.OBJECTS)
    if layout := _sample(source, (*top, *options.key.split("."), None), options):
        return layout
    containers = dict(_containers(_profile(source, top, options), top, ""))
    if (path := containers.get(options.key)) is None:
        arrays = [name for name, way in containers.items() if way[-1] is None]
        listed = ", ".join(map(repr, arrays[:20])) + (" and more" if len(arrays) > 20 else "")
        near = suggestion(options.key, arrays)
        raise SchemaError(
            f"{source.name}: no array or object at key {options.key!r}; "
            + (f"the arrays are {listed}" if arrays else "the file holds no array under any key")
            + (near if "did you mean" in near else "")
        )
    return _sample(source, path, options) or JsonLayout(path, RowShape.OBJECTS)


def _top_path(source: JsonSource, lines: bool) -> Path:
    """Whether the rows are the top-level values, or are the items of a top-level array."""
    if source.read(source.start, 1) != b"[":
        return ()
    head = source.read(source.start, _LONGEST_FIRST_LINE)
    if _ARRAYS_OF_OBJECTS.match(head):
        return (None,)
    is_one_line = lines and b"\n" not in head.rstrip()
    is_sequence = _ARRAY_AFTER_ARRAY.search(head) and _ARRAY_AFTER_ARRAY.search(
        _STRINGS.sub(b"0", head)
    )
    return () if is_one_line or is_sequence else (None,)


def _sample(
    source: JsonSource, path: Path, options: ReadOptions, may_be_columns: bool = True
) -> JsonLayout | None:
    """The layout that the first rows at a path suggest, or None if there are only nulls there."""
    may_be_columns &= path[-1:] != (None,)

    def look(block: JsonBlock, _: Workspace) -> JsonLayout | None:
        rows = block.found.rows
        kinds = rows.cells[TAG::ENTRY]
        if not (count := np.count_nonzero(kinds != NULL)):
            return JsonLayout(path, RowShape.VALUES) if rows.count and not block.following else None
        layout = JsonLayout(path, RowShape.VALUES, rows.size // int(count))
        if 2 * np.count_nonzero(kinds == OBJECT) < count:
            is_arrays = 2 * np.count_nonzero(kinds == ARRAY) > count and VALUE not in options.schema
            return replace(layout, shape=RowShape.ARRAYS) if is_arrays else layout
        is_alone = rows.count == 1 and block.base == source.start
        if is_alone and not block.following and not block.damaged:
            if split := _split_layout(source, block, layout):
                return split
            lengths = {field.items.count for field in rows.members.values()}
            if len(lengths) == 1 and all(f.tags & KINDS == ARRAY for f in rows.fields.values()):
                return replace(layout, shape=RowShape.COLUMNS, length=lengths.pop())
        return replace(layout, shape=RowShape.OBJECTS)

    # Damage is reported by the read itself, which knows more about what it expects.
    plan = WalkPlan(path, _TWO_LEVELS if may_be_columns else RECORD)
    scanner = JsonScanner(source, plan, options.limits, options.rejects.skipping, lambda *_: None)
    return next((x.result for x in scanner.scan_start(look, _SAMPLE) if x.result), None)


def _split_layout(source: JsonSource, block: JsonBlock, layout: JsonLayout) -> JsonLayout | None:
    """pandas' `orient="split"`: the names, perhaps an index, and an array for each row."""
    members = block.found.rows.members
    if members.keys() - {INDEX} != {NAMES, DATA}:
        return None
    rows = members[DATA].items
    are_arrays = all(member.tags & KINDS == ARRAY for member in members.values())
    if not are_arrays or rows.tags & KINDS not in (0, ARRAY):
        return None

    def parse(found: Found) -> Any:
        start, end = int(found.cells[START]), int(found.cells[END])
        return json.loads(
            source.read(block.base + start, end - start), parse_int=str, parse_float=str
        )

    labels, index = parse(members[NAMES]), parse(members[INDEX]) if INDEX in members else None
    levels = [label if isinstance(label, list) else [label] for label in labels]
    if not all(isinstance(part, str) for parts in levels for part in parts):
        return None
    if (rows.count and len(parse(rows)) != len(labels)) or (index and len(index) != rows.count):
        return None
    # An index that only counts the rows is pandas' own, and no column.
    has_index = bool(index) and index != list(map(str, range(rows.count)))
    names = column_names(["_".join(filter(None, parts)) for parts in levels] + [INDEX] * has_index)
    split = replace(
        layout, shape=RowShape.COLUMNS, length=rows.count, names=tuple(names[: len(labels)])
    )
    return replace(split, index=names[-1]) if has_index else split


def _profile(source: JsonSource, path: Path, options: ReadOptions) -> PathProfile:
    rejects, total = options.rejects, PathProfile()
    scanner = JsonScanner(
        source, WalkPlan(path, EXPLORE), options.limits, rejects.skipping, rejects.add
    )
    for outcome in scanner.scan(lambda block, _: block.found.rows):
        total.absorb(outcome.result)
    return total


def _containers(profile: PathProfile, path: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    """Each array and object under a key: its dotted name, and the path of its rows."""
    for key, field in profile.fields.items():
        if field.tags & (ARRAY | OBJECT):
            yield prefix + key, (*path, key, None) if field.tags & ARRAY else (*path, key)
        yield from _containers(field, (*path, key), f"{prefix}{key}.")
    if profile.item:
        yield from _containers(profile.item, (*path, None), prefix)
