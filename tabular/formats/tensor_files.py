"""Files of named tensors: ONNX, safetensors, npy, npz and HDF5."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabular.errors import FormatError, SchemaError
from tabular.formats import registry
from tabular.formats.dataset import read_options
from tabular.formats.limits import Limits
from tabular.formats.opening import Opened, open_inputs
from tabular.formats.output import Output
from tabular.formats.protocol import ReadOptions
from tabular.formats.sources import Source, find_inputs
from tabular.formats.targets import Target
from tabular.tensors.tensor import Tensor, adopt


def load_tensors(
    path: Source,
    *,
    mmap: bool = False,
    format: str | None = None,
    allow_external: Any = None,
    limits: Limits | None = None,
    **settings: Any,
) -> Mapping[str, Tensor]:
    """A mapping of name to tensor, which loads each tensor when it is asked for.

    `path` is any source that `read` takes; the shards of a checkpoint form one mapping. A tensor
    never depends on the file staying put, unless `mmap=True`, which maps the file where it can.
    Side files must lie in or under the file's folder, unless `allow_external` allows more.

    >>> import io, numpy as np, tabular as tb
    >>> tb.save_tensors({"w": np.eye(2)}, file := io.BytesIO(), format="safetensors")
    >>> tb.load_tensors(file.getvalue())["w"].shape
    (2, 2)
    """
    options = read_options(limits=limits, **settings)
    asked = None if format is None else registry.get_format(format)
    opened = open_inputs(find_inputs(path), asked, options.rejects)
    return load_opened(opened, options, mmap=mmap or None, allow_external=allow_external)


def load_opened(opened: list[Opened], options: ReadOptions, **wishes: Any) -> Mapping[str, Tensor]:
    """The tensors of these files. `wishes` are settings for the formats that have them."""
    homes: dict[str, tuple[Opened, Mapping[str, Tensor]]] = {}
    for each in opened:
        format = each.format
        if format.load_tensors is None:
            reason = f"it is {format.name}, which holds a table, not named tensors; use read()"
            raise FormatError(each.file.name, reason)
        registry.check_settings(options.settings, format.read_settings, f"reading {format.name}")
        wished = {name: wish for name, wish in wishes.items() if wish is not None}
        tensors = format.load_tensors(
            each.file, replace(options, settings={**wished, **options.settings})
        )
        for name in tensors:
            if name in homes:
                reason = f"the tensor {name!r} is also in {homes[name][0].file.name}"
                raise FormatError(each.file.name, reason)
            homes[name] = each, tensors
    return _Tensors(homes)


class _Tensors(Mapping[str, Tensor]):
    """Each name's file and the mapping that loads it. Holding a file keeps a temporary one alive."""

    def __init__(self, homes: Mapping[str, tuple[Opened, Mapping[str, Tensor]]]) -> None:
        self._homes = homes

    def __getitem__(self, name: str) -> Tensor:
        return self._homes[name][1][name]

    def __contains__(self, name: object) -> bool:
        return name in self._homes

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)

    def __repr__(self) -> str:
        names = [repr(name) for name in list(self._homes)[:6]] + ["..."] * (len(self) > 6)
        return f"<{len(self)} tensors: {', '.join(names)}>"


def save_tensors(
    mapping: Mapping[str, Any],
    path: Target,
    *,
    like: str | os.PathLike[str] | None = None,
    format: str | None = None,
    lossy: bool = False,
    **settings: Any,
) -> None:
    """Write named tensors or NumPy arrays bit for bit, in the format of the suffix.

    `like` names an ONNX model: the result is a copy of it with these weights in place of its own.
    A failure leaves any old file whole.
    """
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) for name in mapping):
        raise SchemaError("save_tensors takes a mapping of names to tensors, as in {'w': tensor}")
    output = Output(path, format, None, lossy, {"like": like, **settings})
    with output.staging([output.file_name]) as [staged]:
        saver_of(output)(_AsTensors(mapping), staged, output.options)


def saver_of(output: Output) -> Any:
    """The format's `save_tensors`, or an error if it has none."""
    if output.format.save_tensors is None:
        raise SchemaError(f"{output.format.name} holds a table, not named tensors; use write()")
    return output.format.save_tensors


class _AsTensors(Mapping[str, Tensor]):
    """Converts each array as it is asked for, so that a lazy mapping stays lazy."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Tensor:
        if isinstance(value := self._values[name], Tensor):
            return value
        try:
            return adopt(np.asarray(value), writable=False)
        except (SchemaError, TypeError, ValueError, RuntimeError) as error:
            raise SchemaError(f"cannot save {name!r} as a tensor: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
