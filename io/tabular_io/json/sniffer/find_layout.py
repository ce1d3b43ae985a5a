"""Layout detection from a file's start: where its rows are, and what shape they have."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tabular.errors import SchemaError, suggestion
from tabular.formats.protocol import ReadOptions
from tabular.memory.workspace import Workspace
from tabular.text.parsing.json_tokens import ARRAY, KINDS, NULL, OBJECT
from tabular_io.json.inference.path_profile import PathProfile
from tabular_io.json.scanner.json_block import JsonBlock
from tabular_io.json.scanner.json_scanner import JsonScanner
from tabular_io.json.scanner.path_tree import EXPLORE, ITEMS, KEYS, RECORD, with_children
from tabular_io.json.scanner.tape_parser import ENTRY, TAG
from tabular_io.json.scanner.walk_plan import VALUE, JsonLayout, Path, RowShape, WalkPlan
from tabular_io.json.sniffer.json_source import JsonSource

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
            lengths = {field.items.count for field in rows.members.values()}
            if len(lengths) == 1 and all(f.tags & KINDS == ARRAY for f in rows.fields.values()):
                return replace(layout, shape=RowShape.COLUMNS, length=lengths.pop())
        return replace(layout, shape=RowShape.OBJECTS)

    # Damage is reported by the read itself, which knows more about what it expects.
    plan = WalkPlan(path, _TWO_LEVELS if may_be_columns else RECORD)
    scanner = JsonScanner(source, plan, options.limits, options.rejects.skipping, lambda *_: None)
    return next((x.result for x in scanner.scan_start(look, _SAMPLE) if x.result), None)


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
