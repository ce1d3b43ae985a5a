"""A sharded checkpoint's index: a JSON file that says which shard has each tensor."""

from __future__ import annotations

import re
from collections.abc import Callable

from tabular.column.attrs_merge import merge_attrs
from tabular.errors import FormatError
from tabular.formats.commit.journal import is_earlier_copy
from tabular.formats.protocol import ReadOptions
from tabular.formats.scan.checkpoints import read_weight_map
from tabular.formats.storage.file import File
from tabular.formats.storage.remote_file import RemoteFile
from tabular_io.tensor_tables import is_index
from tabular_io.tensor_tables.side_files import side_file
from tabular_io.tensor_tables.stored import StoredTensors


def load_shards(
    file: File, options: ReadOptions, load_one: Callable[[File, ReadOptions], StoredTensors]
) -> StoredTensors:
    """The tensors of the file or, if it is an index, of its shards."""
    if not is_index(file.read(0, 1 << 16)):
        return load_one(file, options)
    shards: dict[str, StoredTensors] = {}
    arrays = {}
    for name, location in read_weight_map(file).items():
        if location not in shards:
            shard = find_shard(file, location, f"tensor {name!r} is in the shard", options)
            shards[location] = load_one(shard, options)
        if name not in shards[location]:
            raise FormatError(file.name, f"tensor {name!r} is not in its shard {location!r}")
        arrays[name] = shards[location].arrays[name]
    attrs = merge_attrs([shard.attrs for shard in shards.values()], "these shards")
    return StoredTensors(file, arrays, attrs)


def find_shard(index: File, location: str, what: str, options: ReadOptions) -> File:
    """The `context` of an index that was found in a folder has the shards found with it."""
    if listed := (index.context or {}).get(location):
        assert isinstance(listed, File)
        return listed
    if not isinstance(index, RemoteFile):
        # While a checkpoint is being replaced, its old index and shards are copies in one folder.
        owner = File(index.path) if is_earlier_copy(index) else index
        return side_file(owner, location, what, bool(options.settings.get("allow_external")))
    if {"", ".."} & {*re.split(r"[/\\]", location)}:
        raise FormatError(index.name, f"{what} {location!r}, which lies outside the file's folder")
    if (found := index.beside(location)) is None:
        raise FormatError(index.name, f"{what} {location!r}, which is missing")
    return found
