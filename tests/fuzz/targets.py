"""For each format: its samples, its mutations and the settings to read it with."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from tests.fuzz import bytewise, containers, corpus, stores, texts


class Target(NamedTuple):
    suffix: str
    samples: Callable
    #: These need a sound file, so at most one is applied, and first.
    structured: Sequence[Callable]
    #: These take any bytes.
    blind: Sequence[Callable] = (bytewise.anyhow,)
    settings: Sequence[dict] = ({},)
    holds_tensors: bool = False

    def mutated(self, random):
        data = random.choice(_made(self.samples))
        count = random.choice([1, 1, 1, 2, 3, 8])
        if self.structured and (not self.blind or random.random() < 0.8):
            data, count = random.choice(self.structured)(random, data), random.random() < 0.1
        for _ in range(count if self.blind else 0):
            data = random.choice(self.blind)(random, data)
        return data


@cache
def _made(samples):
    return samples()


_AS_TENSORS = ({}, {}, {"key": "tensors"})
_CSV_SETTINGS = [
    *[{}] * 6,
    {"header": False},
    {"sep": ",", "quote": "", "null_values": ["NA", "0"]},
    {"decimal": ",", "dayfirst": True},
    {"sep": '",', "quote": "'", "skip_rows": 1},
    {"schema": {"date": "date", "delay": "int16", "fare": "decimal(6, 2)", "cancelled": "bool"}},
]
_JSON_SETTINGS = [*[{}] * 6, {"key": "data"}, {"columns": ["s"]}, {"schema": {"n": "int8"}}]
_TEXT = bytewise.anyhow, bytewise.set_digits, texts.lines

TARGETS = {
    "csv": Target(
        ".csv", corpus.csv, (), [*_TEXT, *[texts.csv_mark, texts.csv_cell] * 3], _CSV_SETTINGS
    ),
    "json": Target(
        ".json",
        corpus.json_texts,
        (),
        [*_TEXT, texts.json_tree, *[texts.json_mark, texts.json_value] * 3],
        _JSON_SETTINGS,
    ),
    "tfrecord": Target(
        ".tfrecord",
        corpus.tfrecord,
        [*[containers.tfrecord_payloads] * 6, containers.tfrecord_length],
        settings=[*[{}] * 6, {"raw": True}, {"schema": {"label": "int8"}}, {"columns": ["id"]}],
    ),
    "safetensors": Target(
        ".safetensors",
        corpus.safetensors,
        [containers.safetensors_header],
        settings=_AS_TENSORS,
        holds_tensors=True,
    ),
    "webdataset": Target(".tar", corpus.webdataset, [containers.tar_header]),
    "pytorch": Target(".pt", corpus.pytorch, [containers.torch_pickle], holds_tensors=True),
    "gguf": Target(".gguf", corpus.gguf, [containers.gguf_header], holds_tensors=True),
    "pandas": Target(
        ".h5", corpus.pandas_stores, [*[stores.attribute, stores.values] * 2, stores.node], ()
    ),
    "hdf5": Target(
        ".h5", corpus.hdf5, [stores.attribute, stores.values, stores.node], (), _AS_TENSORS, True
    ),
    "parquet": Target(
        ".parquet",
        corpus.parquet,
        [
            *[containers.parquet_page] * 6,
            *[containers.parquet_footer] * 3,
            containers.arrow_metadata,
        ],
    ),
    "arrow": Target(
        ".arrow", corpus.arrow, [*[containers.arrow_message] * 9, containers.arrow_metadata]
    ),
    "npy": Target(
        ".npy", corpus.npy, [containers.npy_header], settings=_AS_TENSORS, holds_tensors=True
    ),
    "npz": Target(
        ".npz",
        corpus.npz,
        [containers.npz_member, containers.npz_member, containers.zip_directory],
        settings=_AS_TENSORS,
        holds_tensors=True,
    ),
    "onnx": Target(
        ".onnx",
        corpus.onnx,
        [containers.protobuf],
        settings=[{}, {}, {"key": "nodes"}, {"key": "inputs"}],
        holds_tensors=True,
    ),
}
