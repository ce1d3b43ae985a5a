"""What the formats of named arrays share: HDF5, ONNX, npy, npz and safetensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tabular.formats.protocol import Format, deferred, open_each


def deferred_format(
    name: str,
    suffixes: Sequence[str],
    recognises: Callable[[bytes], bool],
    package: str,
    read_settings: Sequence[str] = (),
    write_settings: Sequence[str] = (),
) -> Format:
    """A format that imports the `reader` and `writer` modules of `package` when first used."""
    reader, writer = f"{package}.reader", f"{package}.writer"
    return Format(
        name,
        suffixes,
        recognises,
        open=open_each(deferred(reader, "open_table")),
        keys=deferred(reader, "keys"),
        load_tensors=deferred(reader, "load_tensors"),
        writer=deferred(writer, f"{name}_writer"),
        save_tensors=deferred(writer, f"save_{name}"),
        read_settings=("mmap", *read_settings),
        write_settings=write_settings,
    )
