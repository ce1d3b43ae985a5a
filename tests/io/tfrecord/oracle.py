"""TFRecord by way of Google's protobuf and CRC libraries, and the typing rules in plain Python."""

import struct

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset

Field = descriptor_pb2.FieldDescriptorProto
LISTS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def _sequence_example_class():
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message, name, kind, repeated=False, **more):
        label = Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL
        typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
        message.field.add(name=name, number=len(message.field) + 1, label=label, **typed, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    items = Field.TYPE_BYTES, Field.TYPE_FLOAT, Field.TYPE_INT64
    for name, item in zip(LISTS.values(), items, strict=True):
        add(file.message_type.add(name=name.upper()), "value", item, repeated=True)
        add(feature, name, name.upper(), oneof_index=0)
    add(file.message_type.add(name="FeatureList"), "feature", "Feature", repeated=True)
    for name, value in ("feature", "Feature"), ("feature_list", "FeatureList"):
        holder = file.message_type.add(name=f"{value}s")
        pair = holder.nested_type.add(name=f"{value}Entry", options={"map_entry": True})
        add(pair, "key", Field.TYPE_STRING)
        add(pair, "value", value)
        add(holder, name, f"{value}Entry", repeated=True)
    sequence = file.message_type.add(name="SequenceExample")
    add(sequence, "context", "Features")
    add(sequence, "feature_lists", "FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


SequenceExample = _sequence_example_class()


def example(context=None, lists=None):
    """A payload. A Feature is a list of values, a type for an empty list, or None for no kind."""
    message = SequenceExample()
    for name, values in (context or {}).items():
        _fill(message.context.feature[name], values)
    for name, steps in (lists or {}).items():
        features = message.feature_lists.feature_list[name].feature
        for values in steps:
            _fill(features.add(), values)
    return message.SerializeToString(deterministic=True)


def _fill(feature, values):
    if isinstance(values, type):
        getattr(feature, LISTS[values]).SetInParent()
    elif values is not None:
        getattr(feature, LISTS[type(values[0])]).value.extend(values)


def parse(payload):
    """The context and the feature lists, with None for a Feature of no kind."""
    message = SequenceExample.FromString(payload)
    context, lists = message.context.feature, message.feature_lists.feature_list
    steps = {name: list(map(_values, steps.feature)) for name, steps in lists.items()}
    return {name: _values(feature) for name, feature in context.items()}, steps


def _values(feature):
    kind = feature.WhichOneof("kind")
    return kind and list(getattr(feature, kind).value)


def expected_columns(payloads):
    """What reading should give, for records whose two maps share no name."""
    parsed, columns = list(map(parse, payloads)), {}
    for name in {name for context, _ in parsed for name in context}:
        cells = _as_text([context.get(name) for context, _ in parsed])
        is_scalar = all(len(cell or ()) <= 1 for cell in cells)
        columns[name] = [cell[0] if cell else None for cell in cells] if is_scalar else cells
    for name in {name for _, lists in parsed for name in lists}:
        rows = [lists.get(name) for _, lists in parsed]
        steps = _as_text([step for row in rows for step in row or ()])
        is_flat = all(len(step or ()) == 1 for step in steps)
        rest = iter([step[0] for step in steps] if is_flat else steps)
        columns[name] = [row and [next(rest) for _ in row] for row in rows]
    return dict(sorted(columns.items()))


def _as_text(cells):
    try:
        return [cell and [value.decode() for value in cell] for cell in cells]
    except (AttributeError, UnicodeDecodeError):
        return cells


def _crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + _crc(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(payload)) + payload + _crc(payload) for payload in payloads)


def payloads_of(data):
    payloads, position = [], 0
    while position < len(data):
        (length,) = struct.unpack_from("<Q", data, position)
        payloads.append(data[position + 12 : position + 12 + length])
        position += length + 16
    assert framed(payloads) == data
    return payloads


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def sized(number, *parts):
    """A length-delimited field, for building by hand what no encoder would write."""
    body = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def pair(name, *feature):
    return sized(1, sized(1, name), sized(2, *feature))


def streamed(source, **options):
    """The batches of the type pass and the morsels, which is how `scan` reads."""
    return list(run_morsels(open_dataset(source, **options).morsels(Request())))
