"""Reads the weights of a `.keras` archive, and names them after its configuration's layers.

The file numbers both: the bias of the layer `head` may be `layers/dense_1/vars/1`.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import replace
from typing import Any

from tabular import dtypes
from tabular.errors import FormatError, LimitError
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.file import File
from tabular_io.hdf5 import reader as hdf5
from tabular_io.keras import WEIGHTS
from tabular_io.pickles import as_text
from tabular_io.tensor_tables.stored import Stored, StoredTensors, blaming
from tabular_io.tensor_tables.tables import choose_table
from tabular_io.zip_members import ZipMember, open_archive

# A pattern of a layer's class or attribute, and the weights that such a layer makes, in order.
_WEIGHTS = {
    r"separableconv\dd": ("depthwise_kernel", "pointwise_kernel", "bias"),
    r"(einsum|query|key|value|output)?dense|(depthwise)?conv\dd(transpose)?": ("kernel", "bias"),
    r"(lstm|gru|simplernn)?cell": ("kernel", "recurrent_kernel", "bias"),
    r"batchnormalization": ("gamma", "beta", "moving_mean", "moving_variance"),
    r"(layer|group)normalization": ("gamma", "beta"),
    r"normalization": ("mean", "variance", "count"),
    r"embedding": ("embeddings",),
    r"prelu": ("alpha",),
}
# The settings without which a layer does not make a weight.
_SWITCHES = {"bias": "use_bias", "gamma": "scale", "beta": "center"}


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    with open_archive(file, "a Keras archive") as archive:
        members = {info.filename: ZipMember(file, info) for info in archive.infolist()}
    if WEIGHTS not in members:
        raise FormatError(file.name, f"it is a ZIP archive, but has no {WEIGHTS}")

    def document(name: str) -> dict[str, Any]:
        if name not in members:
            return {}
        options.limits.check("record_bytes", members[name].size, f"{file.name}, {name}")
        try:
            with blaming(file, name):
                return _as_dict(json.loads(members[name].read().tobytes()))
        except RecursionError:
            raise LimitError(f"{file.name}: {name} is nested too deeply") from None

    config, attrs = document("config.json"), document("metadata.json")
    # The HDF5 library wants a file of its own.
    stored = hdf5.load_tensors(members[WEIGHTS].copy().file, replace(options, settings={}))
    counts = Counter(path.rpartition("/")[0] for path in stored.arrays)
    names = {x: _name(x, config, counts[x.rpartition("/")[0]]) for x in stored.arrays}
    uses = Counter([*names.values(), *(path for path, name in names.items() if path != name)])
    arrays = {
        names[path] if uses[names[path]] == 1 else path: _typed(array)
        for path, array in stored.arrays.items()
    }
    return StoredTensors(file, arrays, attrs | ({"config": config} if config else {}))


def open_table(file: File, options: ReadOptions) -> Table:
    return choose_table(load_tensors(file, options), options, as_columns=False)


def _typed(array: Stored) -> Stored:
    """Keras stores bfloat16 as two opaque bytes."""
    if array.dtype.str != "|V2" or array.dtype.names:
        return array
    return array.converted(dtypes.bfloat16.numpy, lambda x: x.view(dtypes.bfloat16.numpy))


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _kind(step: str) -> str:
    """`conv2d` for the class `Conv2D` and for the group `conv2d_1`."""
    return re.sub(r"_\d+$|[\W_]", "", step).lower()


def _name(path: str, model: dict[str, Any], siblings: int) -> str:
    if len(steps := path.split("/")) < 2 or steps[-2] != "vars":
        return path
    names, settings, kind, is_listed = [], _as_dict(model.get("config")), "", False
    for step in steps[:-2]:
        if not is_listed and step in ("layers", "_layer_checkpoint_dependencies"):
            is_listed = True
            continue
        kind = _kind(step)
        if is_listed:
            settings = _layer_settings(settings, step)
        elif inner := _as_dict(settings.get(step) or settings.get(step.replace("forward_", ""))):
            settings = _as_dict(inner.get("config"))  # the layer that a wrapper holds
        name = settings.get("name") if is_listed else None
        names.append(as_text(name) if isinstance(name, str) else step)
        is_listed = False
    known = next((x for pattern, x in _WEIGHTS.items() if re.fullmatch(pattern, kind)), ())
    made = [x for x in known if x not in _SWITCHES or settings.get(_SWITCHES[x], True)]
    labels = (
        dict(zip(map(str, range(siblings)), made, strict=True)) if len(made) == siblings else {}
    )
    return "/".join([*names, labels.get(steps[-1], steps[-1])])


def _layer_settings(model: dict[str, Any], group: str) -> dict[str, Any]:
    """Those of the layer whose group is `dense_2`, say: the model's third of that class."""
    layers = map(_as_dict, model["layers"]) if isinstance(model.get("layers"), list) else ()
    alike = [x for x in layers if _kind(str(x.get("class_name"))) == _kind(group)]
    position = int(found[1]) if (found := re.search(r"_(\d{1,9})$", group)) else 0
    return _as_dict(alike[position].get("config")) if position < len(alike) else {}
