"""Files of named tensors: ONNX, safetensors, npy, npz, HDF5 and MAT-files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabular.errors import FormatError, SchemaError
from tabular.formats import registry
from tabular.formats.commit.output import Output
from tabular.formats.commit.targets import Target
from tabular.formats.limits import Limits
from tabular.formats.protocol import Format, ReadOptions
from tabular.formats.read import read_options
from tabular.formats.scan.checkpoints import model_inputs
from tabular.formats.scan.open_inputs import Opened, open_inputs
from tabular.formats.storage.sources import Source, find_inputs
from tabular.formats.storage.stores import StorageOptions
from tabular.tensors.masks import fill_masks
from tabular.tensors.tensor import Tensor, adopt


def load_tensors(
    path: Source,
    *,
    mmap: bool = False,
    format: str | None = None,
    allow_external: bool = False,
    limits: Limits | None = None,
    storage_options: StorageOptions = None,
    **settings: Any,
) -> Mapping[str, Tensor]:
    """A mapping of name to tensor, which loads each tensor when it is asked for.

    `path` is any source that `read` takes; the shards of a checkpoint form one mapping. A tensor
    never depends on the file staying put, unless `mmap=True`, which maps the file where it can.
    Side files must lie in or under the file's folder, unless `allow_external=True`.
    `storage_options` are fsspec's, for a URL.

    >>> import io, numpy as np, tabular as tb
    >>> tb.save_tensors({"w": np.eye(2)}, file := io.BytesIO(), format="safetensors")
    >>> tb.load_tensors(file.getvalue())["w"].shape
    (2, 2)
    """
    options = read_options(limits=limits, **settings)
    asked = None if format is None else registry.get_format(format)
    inputs = model_inputs(find_inputs(path, storage_options))
    opened = open_inputs(inputs, asked, options.rejects)
    return Tensors(opened, options, mmap=mmap, allow_external=allow_external)


def tensor_format(opened: Opened) -> Format | None:
    """The format by which a file holds tensors. The index of a sharded checkpoint is JSON too."""
    if opened.format.load_tensors:
        return opened.format
    head = opened.file.read_head()
    return next(
        (f for f in registry.built_in_formats() if f.load_tensors and f.recognises(head)), None
    )


class Tensors(Mapping[str, Tensor]):
    """The tensors of one or more files. `wishes` are settings for the formats that have them."""

    def __init__(self, opened: Sequence[Opened], options: ReadOptions, **wishes: Any) -> None:
        self._opened = opened  # holding a file keeps a temporary one alive
        wished = {name: wish for name, wish in wishes.items() if wish}
        #: Each file's own mapping, as its format gave it.
        self.parts = [_load(each, options, wished) for each in opened]
        self._homes: dict[str, int] = {}
        for number, part in enumerate(self.parts):
            for name in part:
                if (first := self._homes.setdefault(name, number)) != number:
                    reason = f"the tensor {name!r} is also in {opened[first].file.name}"
                    raise FormatError(opened[number].file.name, reason)

    @property
    def left_out(self) -> list[str]:
        """The arrays that a tensor cannot hold, such as text, for a format that lists them."""
        arrays = (name for part in self.parts for name in getattr(part, "arrays", ()))
        return [name for name in arrays if name not in self]

    @property
    def was_frame(self) -> bool:
        """Whether the files say that they were written from a frame."""
        return all(getattr(part, "frame", None) is not None for part in self.parts)

    def __getitem__(self, name: str) -> Tensor:
        return self.parts[self._homes.get(name, 0)][name]

    def __contains__(self, name: object) -> bool:
        return name in self._homes

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def _load(opened: Opened, options: ReadOptions, wished: Mapping[str, Any]) -> Mapping[str, Tensor]:
    format = tensor_format(opened)
    if format is None or format.load_tensors is None:
        reason = f"it is {opened.format.name}, which holds a table, not named tensors; use read()"
        raise FormatError(opened.file.name, reason)
    registry.check_settings(options.settings, format.read_settings, f"reading {format.name}")
    return format.load_tensors(
        opened.file, replace(options, settings={**wished, **options.settings})
    )


def save_tensors(
    mapping: Mapping[str, Any],
    path: Target,
    *,
    like: str | os.PathLike[str] | None = None,
    format: str | None = None,
    lossy: bool = False,
    storage_options: StorageOptions = None,
    **settings: Any,
) -> None:
    """Write named tensors or NumPy arrays bit for bit, in the format of the suffix.

    `like` names an ONNX model: the result is a copy of it with these weights in place of its own.
    `storage_options` are fsspec's, for a URL in either. A failure leaves any old file whole.
    """
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) for name in mapping):
        raise SchemaError("save_tensors takes a mapping of names to tensors, as in {'w': tensor}")
    settings |= {"like": like, "storage_options": storage_options}
    output = Output(path, format, None, lossy, settings)
    if (save := output.format.save_tensors) is None:
        raise SchemaError(f"{output.format.name} holds a table, not named tensors; use write()")
    with output.staging([output.file_name]) as [staged]:
        save(_AsTensors(mapping), staged, output.options)


def mappings_behind(tensors: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """The mapping of each file that these tensors were loaded from, or else the one given."""
    given = tensors.given if isinstance(tensors, _AsTensors) else tensors
    return given.parts if isinstance(given, Tensors) else [given]


class _AsTensors(Mapping[str, Tensor]):
    """Converts each array as it is asked for, so that a lazy mapping stays lazy."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.given = values

    def __getitem__(self, name: str) -> Tensor:
        if isinstance(value := self.given[name], Tensor):
            return value
        try:
            return adopt(np.asarray(fill_masks(value)), writable=False)
        except (SchemaError, TypeError, ValueError, RuntimeError) as error:
            raise SchemaError(f"cannot save {name!r} as a tensor: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self.given

    def __iter__(self) -> Iterator[str]:
        return iter(self.given)

    def __len__(self) -> int:
        return len(self.given)
