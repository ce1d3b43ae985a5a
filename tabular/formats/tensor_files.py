"""Files of named tensors: checkpoints, ONNX, npy, npz, HDF5 and MAT-files."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.errors import ComputeError, FormatError, SchemaError, TabularWarning
from tabular.formats import registry
from tabular.formats.commit.journal import INDEX_SUFFIX
from tabular.formats.commit.output import Output
from tabular.formats.commit.targets import Target
from tabular.formats.limits import Limits, parse_size
from tabular.formats.protocol import Format, ReadOptions
from tabular.formats.read import read_options
from tabular.formats.rejects import describe
from tabular.formats.scan.checkpoints import model_inputs
from tabular.formats.scan.open_inputs import Opened, open_inputs
from tabular.formats.storage.file import File
from tabular.formats.storage.sources import Source, find_inputs
from tabular.formats.storage.stores import StorageOptions
from tabular.memory.storage import Storage
from tabular.tensors.from_host import as_tensor
from tabular.tensors.layout import Shape
from tabular.tensors.masks import fill_masks
from tabular.tensors.tensor import Tensor, adopt

#: The name in its file, and the layout, of each loaded tensor that is still alive.
_LOADED: WeakKeyDictionary[Storage, tuple[str, tuple[Any, ...]]] = WeakKeyDictionary()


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
    `storage_options` are fsspec's, for a URL. The file's metadata is the mapping's `attrs`.
    GGUF's quantised tensors are refused, unless `dequantize=True` asks for them as float32.

    >>> import io, numpy as np, tabular as tb
    >>> tb.save_tensors({"w": np.eye(2)}, file := io.BytesIO(), format="safetensors")
    >>> tb.load_tensors(file.getvalue())["w"].shape
    (2, 2)
    """
    options = read_options(limits=limits, **settings)
    asked = None if format is None else registry.get_format(format)
    inputs = model_inputs(find_inputs(path, storage_options), asked)
    opened = open_inputs(inputs, asked, options.rejects)
    tensors = Tensors(opened, options, mmap=mmap, allow_external=allow_external)
    warn_of_skipped(options)
    return tensors


def warn_of_skipped(options: ReadOptions) -> None:
    for reject in options.rejects.listed():
        warnings.warn(f"skipped a part of {describe(reject)}", TabularWarning, stacklevel=3)


def loaded_source(tensor: Tensor) -> tuple[str, Tensor] | None:
    """The tensor from `load_tensors` that this is, or is a view of, with its name in the file."""
    found = _LOADED.get(tensor._storage)
    return found and (found[0], Tensor(tensor._storage, *found[1]))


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
    def attrs(self) -> dict[str, Any]:
        """The files' metadata, such as a checkpoint's epoch."""
        return {name: x for part in self.parts for name, x in getattr(part, "attrs", {}).items()}

    @property
    def formats(self) -> set[str]:
        return {format.name for format in map(tensor_format, self._opened) if format}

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
        tensor = self.parts[self._homes.get(name, 0)][name]
        _LOADED[tensor._storage] = (
            name,
            (tensor.dtype, tensor.shape, tensor.strides, tensor._offset),
        )
        return tensor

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
    max_shard_size: int | str | None = None,
    dtype: Any = None,
    like: str | os.PathLike[str] | None = None,
    format: str | None = None,
    lossy: bool = False,
    storage_options: StorageOptions = None,
    **settings: Any,
) -> None:
    """Write named tensors, or NumPy's or PyTorch's, bit for bit, in the format of the suffix.

    With `max_shard_size`, such as "5GB", `path` is a folder or a safetensors file, which is
    written as numbered shards and an index. `dtype` rounds the floats to that type, and one that
    does not fit is an error; the other tensors stay as they are.
    `like` names an ONNX model: the result is a copy of it with these weights in place of its own.
    `storage_options` are fsspec's, for a URL in either. A failure leaves any old files whole.

    >>> import numpy as np, tabular as tb, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     weights = {"w": np.eye(2), "steps": np.array(7)}
    ...     tb.save_tensors(weights, folder, max_shard_size="1GB", dtype="bfloat16")
    ...     tb.read(folder)["dtype"].to_list()
    ['bfloat16', 'int64']
    """
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) for name in mapping):
        raise SchemaError("save_tensors takes a mapping of names to tensors, as in {'w': tensor}")
    settings |= {"like": like, "storage_options": storage_options}
    if max_shard_size is not None:
        path, format = sharded_target(path, format)
    write_tensors(mapping, Output(path, format, None, lossy, settings), dtype, max_shard_size)


def sharded_target(target: Target, format: str | None) -> tuple[Target, str]:
    """The file that the shards are named after, given that, its index or its folder."""
    if not isinstance(target, str | os.PathLike) or target == "-":
        raise SchemaError("shards are several files, so they need a path")
    name = os.fsdecode(target).removesuffix(INDEX_SUFFIX)
    named = registry.format_by_suffix(name)
    if (format or (named.name if named else None)) not in (None, "safetensors"):
        raise SchemaError("only safetensors can be written in shards of a size")
    if named and not name.endswith(".safetensors"):
        raise SchemaError(f"the name of shards must end in .safetensors, as {name!r} does not")
    return name if named else f"{name.rstrip('/')}/", "safetensors"


def write_tensors(
    mapping: Mapping[str, Any],
    output: Output,
    dtype: Any = None,
    max_shard_size: int | str | None = None,
    sources: Sequence[File] = (),
    verify: Callable[[Mapping[str, Tensor], Path, Output], None] | None = None,
) -> int:
    """Save one tensor at a time, and commit the files as one. Returns the number of shards."""
    if (save := output.format.save_tensors) is None:
        if output.format.load_tensors:
            raise SchemaError(f"{output.format.name} can be read, but not written; use safetensors")
        raise SchemaError(f"{output.format.name} holds a table, not named tensors; use write()")
    if dtype is not None and not (dtype := dtypes.as_dtype(dtype)).is_float:
        raise SchemaError(f"the floats of a model can be cast to a float type, but not to {dtype}")
    tensors = _Saved(mapping, dict.fromkeys(mapping), dtype)
    if max_shard_size is None:
        files, index_name, index = {output.file_name: tensors}, None, ""
    else:
        if output.compression:
            raise SchemaError("the shards of a checkpoint cannot be compressed")
        whole = output.destination.file_name or "model.safetensors"
        files, index = _plan_shards(tensors, whole.removesuffix(".safetensors"), max_shard_size)
        output.protect(sources, [whole, index_name := whole + INDEX_SUFFIX])
    output.protect(sources, list(files))
    with output.staging(list(files)) as paths:
        for part, path in zip(files.values(), paths, strict=True):
            save(part, path, output.options)
            if verify:
                verify(part, path, output)
        if index_name:
            paths[0].with_name(index_name).write_text(index)
    return len(files)


def _plan_shards(tensors: _Saved, stem: str, size: int | str) -> tuple[dict[str, _Saved], str]:
    """Hugging Face's layout: the tensors in order, and one that is too large on its own."""
    try:
        most = parse_size(size)
    except SchemaError:
        raise SchemaError(f"max_shard_size is a size such as '5GB', not {size!r}") from None
    sizes = {name: prod(x[1]) * x[0].itemsize for name, x in tensor_forms(tensors).items()}
    shards: list[dict[str, None]] = [{}]
    filled = 0
    for name, nbytes in sizes.items():
        if shards[-1] and filled + nbytes > most:
            shards.append({})
            filled = 0
        shards[-1][name] = None
        filled += nbytes
    if len(shards) > 99_999:
        raise SchemaError(f"max_shard_size={size!r} would make {len(shards):,} shards; raise it")
    files = {
        f"{stem}-{k:05}-of-{len(shards):05}.safetensors": replace(tensors, names=x, is_shard=True)
        for k, x in enumerate(shards, 1)
    }
    places = {name: file for file, part in files.items() for name in part}
    index = {"metadata": {"total_size": sum(sizes.values())}, "weight_map": places}
    return files, json.dumps(index, indent=2) + "\n"


def mappings_behind(tensors: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """The mapping of each file that these tensors were loaded from, or else the one given."""
    given = tensors.given if isinstance(tensors, _Saved) else tensors
    return given.parts if isinstance(given, Tensors) else [given]


def tensor_forms(tensors: Mapping[str, Tensor]) -> dict[str, tuple[np.dtype[Any], Shape]]:
    """The dtype and shape of each. Those that a file describes are not loaded."""
    saved = tensors if isinstance(tensors, _Saved) else _Saved(tensors, dict.fromkeys(tensors))
    listings = (getattr(part, "tensors", {}) for part in mappings_behind(saved))
    described = {name: x for listing in listings for name, x in listing.items()}

    def form(name: str) -> tuple[np.dtype[Any], Shape]:
        if (stored := described.get(name)) is not None:
            return saved.cast(dtypes.from_numpy_dtype(stored.dtype)).numpy, stored.shape
        return saved.cast((tensor := saved.uncast(name)).dtype).numpy, tensor.shape

    return {name: form(name) for name in saved}


def text_attrs(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The attrs of the files that the tensors come from, which go with them: as text, or JSON."""
    given = tensors.given if isinstance(tensors, _Saved) else tensors
    notes = {
        name: x if isinstance(x, str) else json.dumps(x, default=_plain)
        for name, x in (given.attrs.items() if isinstance(given, Tensors) else ())
        if name != "tabular"  # our own entry, which the writer makes
    }
    # Transformers refuses metadata that does not name a framework.
    is_torch = isinstance(given, Tensors) and given.formats == {"pytorch"}
    return {"format": "pt", **notes} if is_torch or getattr(tensors, "is_shard", False) else notes


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


@dataclass(frozen=True, eq=False)
class _Saved(Mapping[str, Tensor]):
    """Converts each array as it is asked for, so that a lazy mapping stays lazy."""

    given: Mapping[str, Any]
    names: dict[str, None]
    float_dtype: DType | None = None
    is_shard: bool = False

    def cast(self, dtype: DType) -> DType:
        return (self.float_dtype or dtype) if dtype.is_float else dtype

    def uncast(self, name: str) -> Tensor:
        if isinstance(value := self.given[name], Tensor):
            return value
        try:
            if hasattr(value, "resolve_neg"):  # PyTorch's, which NumPy takes only in its own dtypes
                return as_tensor(value.detach().resolve_conj().resolve_neg().cpu())
            return adopt(np.asarray(fill_masks(value)), writable=False)
        except (SchemaError, TypeError, ValueError, RuntimeError) as error:
            raise SchemaError(f"cannot save {name!r} as a tensor: {error}") from None

    def __getitem__(self, name: str) -> Tensor:
        tensor = self.uncast(name)
        if (dtype := self.cast(tensor.dtype)) is tensor.dtype:
            return tensor
        try:
            return tensor.astype(dtype)
        except ComputeError as error:
            raise ComputeError(f"cannot cast {name!r}: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
