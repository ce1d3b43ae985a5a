"""Small models, written by the gguf package."""

import gguf
import numpy as np

SCHEMES = gguf.GGMLQuantizationType
VALUES = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
BLOCKS = {name: gguf.quantize(VALUES, SCHEMES[name]) for name in ("Q8_0", "Q4_0", "BF16")}


def write_model(path, quantised=True, **settings):
    writer = gguf.GGUFWriter(path, "llama", **settings)
    writer.add_block_count(2)
    writer.add_token_list(["a", "é", b"\xff"])
    writer.add_token_scores([0.5, 1.5, 2.5])
    writer.add_tensor("plain", VALUES.copy())
    writer.add_tensor("counts", np.arange(3, dtype=np.int16))
    for name, blocks in BLOCKS.items() if quantised else ():
        writer.add_tensor(name, blocks, raw_dtype=SCHEMES[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
