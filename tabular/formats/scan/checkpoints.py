"""A model's folder as one checkpoint: its weights, without its settings and its vocabulary."""

from __future__ import annotations

import json
import os
import posixpath
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tabular.errors import FormatError, TabularWarning
from tabular.formats import registry
from tabular.formats.protocol import Format
from tabular.formats.storage.file import File
from tabular.formats.storage.sources import Input

_INDEX_NAME = re.compile(r"\.(safetensors|bin)\.(\w+\.)?index\.(\w+\.)?json$")
# Beside these, a training run leaves optimizer.pt, training_args.bin and the like.
_TORCH_WEIGHTS = re.compile(r"(pytorch|adapter)_model[^/\\]*\.bin$")
_NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)\.(safetensors|bin|gguf)")
_SETTINGS = ("config.json", "adapter_config.json")
_MOST_INDEX_BYTES = 100_000_000
GGUF_SPLIT = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")


def is_model_folder(inputs: Sequence[Input]) -> bool:
    listed = [found for found in inputs if found.in_folder]
    has_settings = any(os.path.basename(found.name) in _SETTINGS for found in listed)
    has_weights = has_settings and any(
        _format_name(x) in ("safetensors", "gguf") or _TORCH_WEIGHTS.search(x.name) for x in listed
    )
    return has_weights or any(map(_is_index, listed))


def whole_models(inputs: Sequence[Input]) -> list[Input]:
    """The inputs, without the later parts of a split GGUF model whose first is among them."""
    firsts: dict[tuple[str, str], File] = {}
    parts = [(x, named) for x in inputs if x.stored and (named := GGUF_SPLIT.fullmatch(x.name))]
    for found, named in parts:
        if int(named["number"]) == 1 and found.stored:
            firsts[named["stem"], named["count"]] = found.stored
    covered = set()
    for found, named in parts:
        if int(named["number"]) > 1 and (first := firsts.get((named["stem"], named["count"]))):
            first.context = {
                **(first.context or {}),
                posixpath.basename(_path(found)): found.stored,
            }
            covered.add(found)
    kept = [found for found in inputs if found not in covered]
    _check_numbering([x for x, m in parts if x.in_folder and (m["stem"], m["count"]) not in firsts])
    return kept


def read_weight_map(index: File) -> dict[str, str]:
    """The shard of each tensor."""
    try:
        places = json.loads(index.read(0, _MOST_INDEX_BYTES), object_pairs_hook=_distinct)
    except (ValueError, RecursionError) as error:
        raise FormatError(index.name, f"this checkpoint's index is damaged: {error}") from None
    if not isinstance(places, dict) or not isinstance(places := places.get("weight_map"), dict):
        raise FormatError(index.name, "it is JSON, but has no weight_map of tensors to shards")
    for name, location in places.items():
        if not isinstance(location, str):
            raise FormatError(index.name, f"the shard of tensor {name!r} is not a file name")
    return places


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(
            f"{Counter(name for name, _ in pairs).most_common(1)[0][0]!r} is given twice"
        )
    return found


def _weights_among(inputs: Sequence[Input], asked: Format | None) -> list[Input]:
    """Of a folder's files, those with tensors; of a model in several formats, one of them."""
    named = {x: name for x in inputs if x.in_folder and (name := _format_name(x))}
    in_torch = [
        x
        for x, name in named.items()
        if name == "pytorch" and ".bin" in _path(x).rpartition("/")[2]
    ]
    wanted = asked.name if asked else None
    if wanted is None and "safetensors" in named.values() and is_model_folder(inputs):
        wanted = "safetensors"
    if in_torch and (wanted == "pytorch" or (not wanted and "safetensors" not in named.values())):
        chosen = {*in_torch}
    else:
        chosen = {x for x, name in named.items() if name == wanted}
    # A run's .pt files, or a GGUF copy, do not hide the weights that they lie beside.
    chosen = chosen or {x for x, name in named.items() if name not in ("pytorch", "gguf", "keras")}
    return [x for x in inputs if not x.in_folder or x in (chosen or named)]


def model_inputs(inputs: Sequence[Input], asked: Format | None = None) -> list[Input]:
    """The inputs, of a folder's only those with tensors. An index stands for its shards."""
    kept = whole_models(_weights_among(inputs, asked))
    by_path = {_path(found): found for found in kept if found.in_folder}
    indexes, covered = [found for found in by_path.values() if _is_index(found)], set[Input]()
    for index in indexes:
        folder = posixpath.dirname(_path(index))
        locations = {*read_weight_map(index.file()).values()}
        places = {x: posixpath.normpath(posixpath.join(folder, x)) for x in locations}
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
    _check_numbering([x for x in others if x not in strays and not x.name.endswith(".gguf")])
    return [found for found in kept if found not in strays] or list(inputs)


def _path(found: Input) -> str:
    return posixpath.normpath(found.name.replace(os.sep, "/"))


def _is_index(found: Input) -> bool:
    return _INDEX_NAME.search(found.name) is not None


def _format_name(found: Input) -> str | None:
    """The format of tensors that the file is named as."""
    if index := _INDEX_NAME.search(found.name):
        return "pytorch" if index[1] == "bin" else "safetensors"
    if _TORCH_WEIGHTS.search(found.name):
        return "pytorch"
    named = registry.format_by_suffix(found.name)
    return named.name if named and named.load_tensors else None


def _check_numbering(inputs: Sequence[Input]) -> None:
    matches = (_NUMBERED.fullmatch(found.name) for found in inputs)
    for (stem, total, suffix), count in Counter(x.groups() for x in matches if x).items():
        if count < int(total):
            reason = f"a shard is missing: there are {count:,} of {int(total):,}"
            raise FormatError(f"{stem}-*-of-{total}.{suffix}", reason)
