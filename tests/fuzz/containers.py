"""Mutations inside binary formats, which then mend the lengths and checksums round the damage."""

import ast
import io
import pickletools
import struct
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from tests.fuzz import bytewise, texts
from tests.fuzz.bytewise import hostile_number, within
from tests.io.tfrecord.oracle import framed, header, payloads_of, sized, varint


def _read_varint(stream):
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


def _fields(message):
    """The tag and the value of each field; none if these bytes are no protobuf message."""
    stream, fields = io.BytesIO(message), []
    try:
        while stream.tell() < len(message):
            wire_type = (tag := _read_varint(stream)) & 7
            if wire_type == 0:
                fields.append((tag, _read_varint(stream)))
                continue
            size = _read_varint(stream) if wire_type == 2 else {1: 8, 5: 4}[wire_type]
            if size > len(message) - stream.tell():
                return []
            fields.append((tag, stream.read(size)))
    except LookupError:
        return []
    return fields


def _field(tag, value):
    if isinstance(value, int):
        return varint(tag) + varint(value)
    return sized(tag >> 3, value) if tag & 7 == 2 else varint(tag) + value


def protobuf(random, message):
    """Change one field at any depth. The lengths of the messages round it stay right."""
    if not (fields := _fields(message)):
        is_json = message.startswith(b"{")
        return (texts.json_tree if is_json else bytewise.anyhow)(random, message)
    at = random.choices(range(len(fields)), [len(_field(*each)) ** 0.5 for each in fields])[0]
    (tag, value), encoded = fields[at], [_field(*each) for each in fields]
    if random.random() < 0.25:
        body = value if isinstance(value, bytes) else b""
        group = varint(tag & ~7 | 3)
        choices = [
            b"",
            encoded[at] * 2,
            _field(random.randrange(1, 16) << 3 | tag & 7, value),
            _field(tag & ~7 | random.randrange(8), value),
            varint(tag) + varint(hostile_number(random, len(body))) + body,
            group + encoded[at] + varint(tag & ~7 | 4),
            group * 300,
        ]
        encoded[at] = random.choice(choices)
    elif isinstance(value, int):
        encoded[at] = _field(
            tag, random.choice([hostile_number(random, value), random.randrange(28)])
        )
    else:
        encoded[at] = _field(tag, protobuf(random, value))
    return b"".join(encoded)


def tfrecord_payloads(random, data):
    payloads = payloads_of(data)
    for _ in range(random.choice([1, 1, 2, 6])):
        at = random.randrange(len(payloads))
        payloads[at] = random.choice([protobuf, protobuf, bytewise.anyhow])(random, payloads[at])
    return framed(payloads)


def tfrecord_length(random, data):
    """A wrong length with a right checksum."""
    payloads = payloads_of(data)
    at = random.randrange(len(payloads))
    wrong = header(hostile_number(random, len(payloads[at])) % 2**64)
    return framed(payloads[:at]) + wrong + framed(payloads[at:])[len(wrong) :]


def _with_header(data, at, code, mutate):
    """Change the bytes whose length stands at `at`, and that length with them."""
    start = at + struct.calcsize(code)
    stop = start + struct.unpack_from(code, data, at)[0]
    new = mutate(data[start:stop])[: 256 ** struct.calcsize(code) - 1]
    return data[:at] + struct.pack(code, len(new)) + new + data[stop:]


def tar_header(random, data):
    """Changes a name, a size or a kind, and mends the checksum."""
    starts = [at for at in range(0, len(data), 512) if data[at + 257 : at + 262] == b"ustar"]
    header = bytearray(data[(at := random.choice(starts)) : at + 512])
    header[random.choice([0, 1, 124, 125, 133, 134, 156, 156, 345])] = random.choice(
        b"\0\x80\xff./-012579xgLKS"
    )
    header[148:156] = b"%06o\0 " % (sum(header) - sum(header[148:156]) + 8 * 32)
    return data[:at] + header + data[at + 512 :]


def safetensors_header(random, data):
    mutate = random.choice([texts.json_tree, texts.json_tree, texts.json_mark, bytewise.set_digits])
    return _with_header(data, 0, "<Q", lambda text: mutate(random, text))


_DESCRIPTIONS = [
    *[
        "O",
        "V0",
        "V7",
        "S0",
        "U0",
        "<U3",
        "S5",
        ">f2",
        "<f16",
        "<c32",
        "?",
        "M8",
        "<M8[D]",
        "<M8[as]",
        "<m8[Y]",
        "<M8[7s]",
        "T",
        "i4,i4",
        "(2,3)i1",
    ],
    *([], [("", "V4")], [("a", "i4", (0,))], [("a", [])], [(("t", "a"), "i4")], ("i1", (2**31,))),
]


def npy_header(random, data):
    def mutate(text):
        fields = ast.literal_eval(text.decode("latin-1"))
        choices = [
            lambda: ascii(texts.with_part_changed(random, fields)).encode(),
            lambda: ascii(fields | {"descr": random.choice(_DESCRIPTIONS)}).encode(),
            lambda: ascii(
                fields | {"shape": (hostile_number(random), random.randrange(2))}
            ).encode(),
            lambda: random.choice([bytewise.set_digits, texts.json_mark])(random, text),
        ]
        return random.choice(choices)()

    return _with_header(data, 8, "<H" if data[6] == 1 else "<I", mutate)


def npz_member(random, data):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(new := io.BytesIO(), "w") as out:
        chosen, out.comment = random.choice(old.infolist()), old.comment
        if old.comment and random.random() < 0.4:
            chosen, out.comment = None, texts.json_tree(random, old.comment)[:60_000]
        for member in old.infolist():
            content = old.read(member)
            if member is chosen:
                inside = npy_header if content.startswith(b"\x93NUMPY") else texts.json_tree
                content = random.choice([inside, inside, bytewise.anyhow])(random, content)
            out.writestr(member, content)
    return new.getvalue()


def _opcodes(random, data):
    """Drop, repeat, swap or replace whole opcodes, so that the interpreter gets past them."""
    starts = [at for _, _, at in pickletools.genops(data)]
    steps = [data[a:b] for a, b in zip(starts, [*starts[1:], len(data)], strict=True)]
    at, other = random.randrange(1, len(steps)), random.randrange(len(steps))
    number = (hostile_number(random) % 2**64).to_bytes(8, "little")
    if random.random() < 0.5:  # a size, an offset or a stride
        at = random.choice([k for k, step in enumerate(steps) if step.startswith(b"K")] or [at])
    choices = [b"", steps[at] * 2, steps[other], steps[at] + steps[other], b"\x8a\x08" + number]
    steps[at] = random.choice([*choices, b"N", b"]", b")", b"K" + bytes([random.randrange(30)])])
    return b"".join(steps)


def torch_pickle(random, data):
    """Change the pickle of a checkpoint, in its archive or after the legacy form's three."""
    if not data.startswith(b"PK"):
        stream = io.BytesIO(data)
        *_, start, stop = ([*pickletools.genops(stream)][-1][2] + 1 for _ in range(4))
        return data[:start] + _opcodes(random, data[start:stop]) + data[stop:]
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(new := io.BytesIO(), "w") as out:
        for name in old.namelist():
            mutate = random.choice([_opcodes, _opcodes, bytewise.anyhow])
            is_pickle = name.endswith("data.pkl")
            out.writestr(name, mutate(random, old.read(name)) if is_pickle else old.read(name))
    return new.getvalue()


def gguf_header(random, data):
    return within(random, data, 4, 500, random.choice([bytewise.set_integer, bytewise.in_place]))


def zip_directory(random, data):
    return within(random, data, data.index(b"PK\1\2"), len(data))


def parquet_footer(random, data):
    return within(random, data, -8 - int.from_bytes(data[-8:-4], "little"), -8)


def parquet_page(random, data):
    """Damage a column chunk, most often near the start of a page, where its header is."""
    footer = pq.read_metadata(pa.BufferReader(data))
    group = footer.row_group(random.randrange(footer.num_row_groups))
    chunk = group.column(random.randrange(group.num_columns))
    first = chunk.dictionary_page_offset or chunk.data_page_offset
    start = random.choice([first, chunk.data_page_offset])
    stop = random.choice([start + 20, start + 60, first + chunk.total_compressed_size])
    return within(random, data, start, stop)


def arrow_message(random, data):
    """Damage the header of one message, or the buffers that follow it."""
    source, spans = pa.BufferReader(data), []
    start = source.seek(8 * data.startswith(b"ARROW1"))
    for message in pa.ipc.MessageReader.open_stream(source):
        body = source.tell() - message.body.size
        spans += [(start, body), (start, body), (body, source.tell())]
        start = source.tell()
    mutate = random.choice([bytewise.set_integer, bytewise.in_place])
    return within(random, data, *random.choice([*spans, (start, len(data))]), mutate)


def arrow_metadata(random, data):
    """Change what our own metadata says about a table that is otherwise sound."""
    is_parquet, source = data.startswith(b"PAR1"), pa.BufferReader(data)
    opener = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
    table = pq.ParquetFile(source).read() if is_parquet else opener(source).read_all()

    def changed(holder):
        if not holder.metadata or random.random() < 0.6:
            return holder
        return holder.with_metadata(
            {k: texts.json_tree(random, v) for k, v in holder.metadata.items()}
        )

    schema = changed(pa.schema(map(changed, table.schema), table.schema.metadata))
    with (pq.ParquetWriter if is_parquet else pa.ipc.new_file)(
        out := io.BytesIO(), schema
    ) as writer:
        writer.write_table(pa.Table.from_arrays(table.columns, schema=schema))
    return out.getvalue()
