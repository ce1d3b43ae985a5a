"""A model's folder as one checkpoint: its weights, without its settings and its vocabulary."""

from __future__ import annotations

import json
import os
import posixpath
import re
import warnings
from collections import Counter
from collections.abc import Sequence

from tabular.errors import FormatError, TabularWarning
from tabular.formats import registry
from tabular.formats.storage.sources import Input

_INDEX_NAME = re.compile(r"\.safetensors\.(\w+\.)?index\.(\w+\.)?json$")
_NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)\.safetensors")


def is_model_folder(inputs: Sequence[Input]) -> bool:
    names = (found.name for found in inputs if found.in_folder)
    return any(_INDEX_NAME.search(x) or os.path.basename(x) == "config.json" for x in names)


def model_inputs(inputs: Sequence[Input]) -> list[Input]:
    """The inputs, of a folder's only those with tensors. An index stands for its shards."""
    kept = [x for x in inputs if not x.in_folder or _is_index(x) or _is_named_for_tensors(x)]
    by_path = {_path(found): found for found in kept if found.in_folder}
    indexes, covered = [found for found in by_path.values() if _is_index(found)], set[Input]()
    for index in indexes:
        folder = posixpath.dirname(_path(index))
        places = {x: posixpath.normpath(posixpath.join(folder, x)) for x in _shard_names(index)}
        shards = {name: by_path[path] for name, path in places.items() if path in by_path}
        if index.stored and all(shard.stored for shard in shards.values()):
            listed = {name: shard.stored for name, shard in shards.items()}
            index.stored.context = index.stored.context or listed
            covered |= {*shards.values()}
        elif missing := places.keys() - shards.keys():
            raise FormatError(index.name, f"it names the shard {min(missing)!r}, which is missing")
        else:  # files that come as streams are read one by one
            kept.remove(index)
    kept = [found for found in kept if found not in covered]
    governed = {posixpath.dirname(_path(index)) for index in indexes if index in kept}
    others = [x for x in kept if x.in_folder and not _is_index(x)]
    if strays := [x for x in others if posixpath.dirname(_path(x)) in governed]:
        names = ", ".join(found.name for found in strays[:5])
        message = f"left out, since the checkpoint's index does not name them: {names}"
        warnings.warn(message, TabularWarning, stacklevel=2)
    _check_numbering([found for found in others if found not in strays])
    return [found for found in kept if found not in strays] or list(inputs)


def _path(found: Input) -> str:
    return posixpath.normpath(found.name.replace(os.sep, "/"))


def _is_index(found: Input) -> bool:
    return _INDEX_NAME.search(found.name) is not None


def _is_named_for_tensors(found: Input) -> bool:
    named = registry.format_by_suffix(found.name)
    return named is not None and named.load_tensors is not None


def _shard_names(index: Input) -> set[str]:
    file = index.file()
    try:
        return {*map(str, json.loads(file.read(0, file.size))["weight_map"].values())}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise FormatError(index.name, f"this checkpoint's index is damaged: {error!r}") from None


def _check_numbering(inputs: Sequence[Input]) -> None:
    matches = (_NUMBERED.fullmatch(found.name) for found in inputs)
    for (stem, total), count in Counter(x.groups() for x in matches if x).items():
        if count < int(total):
            reason = f"a shard is missing: there are {count:,} of {int(total):,}"
            raise FormatError(f"{stem}-*-of-{total}.safetensors", reason)
