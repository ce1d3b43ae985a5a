"""Mutations of what an HDF5 file holds. Its bytes stay sound: they are h5py's to parse."""

import io
import pickle
from contextlib import suppress

import h5py
import numpy as np

from tabular_io.hdf5.attributes import attribute_value
from tests.fuzz import bytewise, texts

_LABELS = [
    *b"string integer float object date datetime64 datetime64[as] timedelta64[s] category".split(),
    *b"multi regular block bool str frame series frame_table series_table utf-16 hex".split(),
    *(b"datetime64[ns, Nowhere]", b"period[M]", b"", b"N.", b"\xff", b"/", b".."),
]


def _nodes(file):
    nodes = [file]
    file.visititems(lambda _, node: nodes.append(node))
    return nodes


def _editing(edit):
    """Makes a mutation of bytes from one of an open file's groups and datasets."""

    def mutate(random, data):
        with h5py.File(buffer := io.BytesIO(data), "r+") as file:
            edit(random, _nodes(file))
        return buffer.getvalue()

    return mutate


def _pickled(random, data):
    """Another pickle: other bytes, or other contents. Only our own samples are unpickled."""
    if random.random() < 0.5:
        with suppress(Exception):
            value = pickle.loads(data)
            if isinstance(value, np.ndarray):
                value.flat[random.randrange(value.size)] = texts.hostile_value(random)
                return pickle.dumps(value, random.randrange(6))
            return pickle.dumps(texts.with_part_changed(random, value), 0)
    return bytewise.anyhow(random, data)


@_editing
def attribute(random, nodes):
    holder, name = random.choice([(node, name) for node in nodes for name in node.attrs])
    old = attribute_value(holder.attrs, name)
    choices = [
        np.bytes_(random.choice(_LABELS)),
        np.bytes_(pickle.dumps(texts.hostile_value(random), 0)),
        np.int64(bytewise.hostile_number(random, 2) % 2**63),
        random.choice([np.int64(-1), 1.5, "text", np.arange(3), np.zeros((0, 2)), h5py.Empty("f")]),
        None,
    ]
    if isinstance(old, bytes) and old.endswith(b"."):
        choices += [np.bytes_(_pickled(random, old)[:60_000])] * 8
    elif isinstance(old, str):
        choices += [texts.json_tree(random, old.encode()).decode(errors="replace")] * 8
    del holder.attrs[name]
    if (new := random.choice(choices)) is not None:
        holder.attrs[name] = new


@_editing
def values(random, nodes):
    """Change the cells of a dataset: a pickle, codes, ticks or text."""
    datasets = [node for node in nodes if isinstance(node, h5py.Dataset) and node.size]
    pickles = [node for node in datasets if h5py.check_vlen_dtype(node.dtype) == np.uint8]
    dataset = random.choice(random.choice([pickles, pickles, datasets]) or datasets)
    if dataset in pickles:
        dataset[0] = np.frombuffer(_pickled(random, dataset[0].tobytes()) or b".", np.uint8)
    elif not dataset.dtype.hasobject:
        old = dataset[...]
        new = bytewise.in_place(random, old.tobytes())
        dataset[...] = np.frombuffer(new, old.dtype).reshape(old.shape)


@_editing
def node(random, nodes):
    """Drop a group or a dataset, or put one of another kind, shape or type in its place."""
    old = random.choice(nodes[1:])
    file, name = old.file, old.name
    attributes = {key: attribute_value(old.attrs, key) for key in old.attrs}
    shape, dtype = (old.shape, old.dtype) if isinstance(old, h5py.Dataset) else ((3,), "i8")
    del file[name]
    if (kind := random.randrange(8)) == 0:
        return
    if kind == 1:
        file[name] = h5py.SoftLink(random.choice([name, "/", "/nowhere"]))
        return
    if kind == 2:
        new = file.create_group(name)
    elif kind < 6:
        shapes = [(), (0,), (1,), (2**40,), (*shape, 2), (*shape, 0), shape[::-1], shape[1:]]
        shape = random.choice([*shapes, tuple(size + 1 for size in shape)])
        new = file.create_dataset(name, shape, dtype)
    else:
        dtypes = ["i1", ">u8", "f2", "c8", "S3", "V4", "?", "i4,f4", h5py.string_dtype()]
        new = file.create_dataset(name, shape, random.choice(dtypes))
    new.attrs.update(attributes)
