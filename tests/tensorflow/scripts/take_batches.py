"""Print the dtype and the values of each TensorFlow tensor in a batch.

This runs `tabular` from the source folder that it is given, with neither pyarrow nor a compiler.
"""

import json
import sys

import numpy as np

sys.path.insert(0, sys.argv[1])

import tabular as tb
from tabular.dtypes import DTYPES

columns = {dtype.name: np.eye(2).astype(dtype.numpy) for dtype in DTYPES}
batch = next(tb.Frame({**columns, "string": ["é", ""]}).batches(2, framework="tensorflow"))
values = {name: batch[name].numpy().astype(complex).real.tolist() for name in columns}
values["string"] = [text.decode() for text in batch["string"].numpy()]
print(json.dumps({name: [x.dtype.name, values[name]] for name, x in batch.items()}))
