"""Prints what TensorFlow reads from `FOLDER/ours-*`, and writes the same rows as `theirs-*`."""

import json
import sys
from pathlib import Path

import tensorflow as tf

COMPRESSIONS = {"": "", ".gz": "GZIP", ".zlib": "ZLIB"}
FEATURES = {
    "id": tf.io.FixedLenFeature([], tf.int64),
    "score": tf.io.FixedLenFeature([], tf.float32, -1.0),
    "absent": tf.io.RaggedFeature(tf.int64),
    "name": tf.io.FixedLenFeature([], tf.string),
    "embedding": tf.io.FixedLenFeature([40], tf.float32),
    "tokens": tf.io.RaggedFeature(tf.string),
}
STEPS = {"steps": tf.io.RaggedFeature(tf.int64)}


def plain(value):
    if isinstance(value, tf.RaggedTensor):
        return plain(value.to_list())
    if isinstance(value, tf.Tensor):
        return plain(value.numpy().tolist())
    if isinstance(value, list):
        return list(map(plain, value))
    return value.decode() if isinstance(value, bytes) else value


def read(path, message, compression):
    [records] = tf.data.TFRecordDataset(str(path), compression).batch(1_000_000)
    if message == "example":
        parsed = tf.io.parse_example(records, FEATURES)
    else:
        context, lists, _ = tf.io.parse_sequence_example(records, FEATURES, STEPS)
        parsed = context | lists
    return {name: plain(values) for name, values in parsed.items()}


def feature(value, dtype):
    values = value if isinstance(value, list) else [value]
    if dtype == tf.string:
        return tf.train.Feature(bytes_list={"value": [text.encode() for text in values]})
    return tf.train.Feature(
        **{"int64_list" if dtype == tf.int64 else "float_list": {"value": values}}
    )


def serialised(row, message):
    present = {name: spec for name, spec in FEATURES.items() if row[name] is not None}
    features = {"feature": {name: feature(row[name], spec.dtype) for name, spec in present.items()}}
    if message == "example":
        return tf.train.Example(features=features).SerializeToString()
    steps = {"steps": tf.train.FeatureList(feature=[feature(s, tf.int64) for s in row["steps"]])}
    sequence = tf.train.SequenceExample(context=features, feature_lists={"feature_list": steps})
    return sequence.SerializeToString()


folder, found = Path(sys.argv[1]), {}
rows = json.loads((folder / "rows.json").read_text())
for message in "example", "sequence":
    for suffix, compression in COMPRESSIONS.items():
        name = f"{message}.tfrecord{suffix}"
        found[name] = read(folder / f"ours-{name}", message, compression)
        with tf.io.TFRecordWriter(str(folder / f"theirs-{name}"), compression) as writer:
            for row in rows:
                writer.write(serialised(row, message))
found["raw"] = [
    plain([record.numpy()])[0] for record in tf.data.TFRecordDataset(str(folder / "raw.tfrecord"))
]
print(json.dumps(found))
