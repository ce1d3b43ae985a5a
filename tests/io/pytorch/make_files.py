"""Writes the checkpoints in saved/. Run it where torch is installed; the tests need no torch."""

import argparse
import collections
import json
from pathlib import Path

import numpy as np

SAVED = Path(__file__).with_name("saved")
WIDENED = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
DTYPES = [
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float8_e4m3fn"),
    *("float8_e5m2", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
]
#: Every tensor of dtypes.pt has these bytes, among which are NaNs with payloads.
BITS = bytes([*range(0, 256, 8), *[255] * 15, 127, *range(1, 17)])


def main():
    import torch

    def save(value, name, **settings):
        torch.save(value, SAVED / name, **settings)

    legacy = {"_use_new_zipfile_serialization": False}
    typed = {
        name: torch.frombuffer(bytearray(BITS), dtype=getattr(torch, name))
        for name in DTYPES + WIDENED
    }
    save({**typed, "bool": torch.tensor([True, False])}, "dtypes.pt")

    grid = torch.arange(24.0).reshape(2, 3, 4)
    wave = torch.tensor([1 + 2j, 3 - 4j])
    noted = torch.ones(1)
    noted.note = "an attribute"
    views = {
        "grid": grid,
        "tied": grid,
        "row": grid[1, 1],
        "turned": grid.permute(2, 0, 1),
        "stepped": grid[:, 1:, ::2],
        "spread": grid[0, 0].expand(3, 4),
        "scalar": grid[1, 2, 3],
        "empty": grid[:, :0],
        "conjugate": wave.conj(),
        "negative": torch._neg_view(grid[0, 1]),
        "parameter": torch.nn.Parameter(grid[0]),
        "noted": noted,
    }
    save(views, "views.pt")
    save(views, "legacy.pth", **legacy)

    model = torch.nn.Linear(2, 1)
    model.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.5)
    model(torch.tensor([4.0, 5.0])).backward()
    optimizer.step()
    run = {
        "epoch": 3,
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "history": [torch.tensor(0.5), {"loss": torch.tensor(0.25), "note": "é"}],
        "best": np.float64(0.75),
        "means": np.array([[1, 2], [3, 4]], np.int16).T,
        "config": {"size": torch.Size([2]), "dtype": torch.bfloat16, "on": torch.device("cuda", 1)},
        "odd": [{1}, b"\xff", 2j, None, collections.defaultdict(list, a=[1]), (1, 2)],
        "milestones": collections.Counter([30]),
    }
    save(run, "run.ckpt")
    save(run, "protocol5.pt", pickle_protocol=5)
    save(grid, "bare.pt")
    torch.serialization.set_crc32_options(False)
    save({"grid": grid}, "unchecked.pt")
    torch.serialization.set_crc32_options(True)

    (SAVED / "sharded").mkdir(exist_ok=True)
    shards = {name: f"pytorch_model-0000{k + 1}-of-00002.bin" for k, name in enumerate("ab")}
    for k, (name, shard) in enumerate(shards.items()):
        save({name: grid[k].clone()}, f"sharded/{shard}")
    index = {"metadata": {"total_size": 96}, "weight_map": shards}
    (SAVED / "sharded/pytorch_model.bin.index.json").write_text(json.dumps(index))

    save({"w": grid, "args": argparse.Namespace(lr=1)}, "namespace.pt")
    save(model, "module.pt")
    save({"w": grid, "s": grid[0].to_sparse()}, "sparse.pt")
    save({"w": grid, "q": torch.quantize_per_tensor(grid, 0.5, 0, torch.qint8)}, "quantised.pt")


if __name__ == "__main__":
    main()
