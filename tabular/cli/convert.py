"""`tabular convert`: any format to any other, as a stream."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from tabular.cli.options import (
    PATH,
    ReaderOptions,
    client_for,
    cluster_option,
    columns_option,
    debug_option,
    keys_of,
    memory_limit_option,
    parse_columns,
    parse_format,
    parse_separator,
    reader_options,
)
from tabular.cli.terminal import counted, say, standard_output
from tabular.cluster import ClusterMap
from tabular.column import Batch, Schema, types
from tabular.errors import SchemaError, TabularWarning
from tabular.formats import registry
from tabular.formats.commit.output import Output
from tabular.formats.commit.write_rows import write_output
from tabular.formats.protocol import Morsel, ReadOptions, Request, given_morsel, run_morsels
from tabular.formats.read import dataset_of, open_shards
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened
from tabular.formats.storage.file import File
from tabular.formats.tensor_files import (
    Tensors,
    sharded_target,
    tensor_format,
    warn_of_skipped,
    write_tensors,
)
from tabular.memory.workspace import Workspace
from tabular.progress import Progress


@dataclass(frozen=True)
class _Conversion:
    opened: list[Opened]
    options: ReadOptions
    output: Output
    columns: tuple[str, ...] | None
    shards: int | None
    verify: bool
    memory_limit: int | None


@click.command("convert")
@click.argument("sources", metavar="SRC...", nargs=-1, required=True, type=PATH)
@click.argument("target", metavar="DST", type=PATH)
@click.option(
    "--to",
    metavar="FORMAT",
    callback=parse_format,
    help="The output's format, if its suffix does not tell.",
)
@columns_option
@click.option("--verify", is_flag=True, help="Read the output back and compare, before it appears.")
@click.option(
    "--shards", type=click.IntRange(1, 99_999), metavar="N", help="Write N files of equal length."
)
@click.option(
    "--partition-by",
    multiple=True,
    callback=parse_columns,
    metavar="A,B",
    help="Write DST as a folder, with a key=value folder for each value of these columns.",
)
@click.option("--overwrite", is_flag=True, default=None, help="Replace the partitions in DST.")
@click.option("--lossy", is_flag=True, help="Write even if the format would change values.")
@click.option("--skip-bad", is_flag=True, help="Leave out bad records.")
@click.option("--rejects", metavar="FILE", help="Leave out bad records, and list them in FILE.")
@click.option("--out-key", metavar="KEY", help="HDF5: the group to write the table to.")
@click.option(
    "--out-sep", "separator", callback=parse_separator, help="CSV: the separator to write."
)
@click.option("--excel", is_flag=True, default=None, help="CSV: write it safe for a spreadsheet.")
@click.option("--compression", metavar="CODEC", help="Such as zstd, gzip or none.")
@click.option(
    "--dims",
    multiple=True,
    callback=parse_columns,
    metavar="A,B",
    help="netCDF and Zarr: the columns to write as dimensions.",
)
@click.option("--zarr-format", type=click.IntRange(2, 3), metavar="2|3", help="Zarr: its version.")
@click.option("--dtype", metavar="T", help="Models: round the floats to T, such as bfloat16.")
@click.option(
    "--max-shard-size",
    metavar="SIZE",
    help="safetensors: write shards, such as of 5GB, and an index.",
)
@click.option(
    "--tensors-as-lists",
    is_flag=True,
    default=None,
    help="Parquet and Arrow: tensor columns as plain fixed-size lists.",
)
@click.option("--like", metavar="MODEL", help="ONNX: the model whose weights to replace.")
@memory_limit_option
@cluster_option
@reader_options
@debug_option
def command(
    sources: tuple[str, ...],
    target: str,
    to: str | None,
    columns: tuple[str, ...] | None,
    verify: bool,
    shards: int | None,
    partition_by: tuple[str, ...] | None,
    lossy: bool,
    skip_bad: bool,
    rejects: str | None,
    out_key: str | None,
    separator: str | None,
    dtype: str | None,
    max_shard_size: str | None,
    memory_limit: int | None,
    cluster: str | None,
    reader: ReaderOptions,
    **settings: Any,
) -> None:
    """Convert files to another format, in bounded memory.

    Several inputs become one table. DST appears whole or not at all, and never replaces an input.
    Between files of tensors, the tensors are carried bit for bit.
    """
    if rejects and os.path.realpath(rejects) == os.path.realpath(target):
        raise click.UsageError("--rejects names the output itself")
    storage = {"storage_options": reader.storage_options}
    kind = Output
    if partition_by and cluster:
        raise click.UsageError("a cluster cannot write partitions")
    if partition_by:
        from tabular.formats.commit.partitioned_output import PartitionedOutput

        kind = PartitionedOutput
        settings |= {"partition_by": partition_by, "shards": shards}
    try:
        destination = standard_output() if target == "-" else target
        if dtype and target.endswith("/"):  # a model's folder
            max_shard_size = max_shard_size or "5GB"
        if max_shard_size:
            destination, to = sharded_target(destination, to)
        output = kind(destination, to, out_key, lossy, {"sep": separator, **storage, **settings})
    except SchemaError as error:
        raise click.UsageError(str(error).replace("format=", "--to")) from None
    options = reader.options(on_error="skip" if skip_bad or rejects else "raise")
    inputs = reader.find_inputs(sources)
    client = click.get_current_context().with_resource(client_for(cluster))
    worker_map = None if client is None else ClusterMap(client)
    format = registry.get_format(reader.format) if reader.format else None
    opened = open_shards(inputs, format, options.rejects, worker_map)
    if "dims" in output.format.write_settings and format is None:
        opened = [*map(_with_dimensions, opened)]
    if not registry.takes_key(opened[0].format) and output.format.name == "hdf5" and not out_key:
        # The input has one table, so the key can only be meant for the output.
        output.options = replace(output.options, key=options.key)
        options = replace(options, key=None)
    listing = None if rejects is None else _rejects_output(rejects, opened, storage)
    job = _Conversion(opened, options, output, columns, shards, verify, memory_limit)
    tensors = None
    if output.format.save_tensors and not partition_by and all(map(_may_hold_tensors, opened)):
        # Tensors are carried by this process, so it needs the files itself.
        here = opened if opened[0].file.is_readable_here else reader.open_files(inputs, options)
        tensors = _tensors_to_carry(replace(job, opened=here))
    if tensors is not None:
        written = _carry(tensors, job, dtype, max_shard_size)
    elif dtype or max_shard_size:
        raise click.UsageError(
            "--dtype and --max-shard-size apply between files of tensors; "
            "for a table, use --schema and --shards"
        )
    else:
        written = _convert_table(job, worker_map)
    if listing:
        _write_rejects(options, listing)
    if target != "-":
        say(f"{output.name}: {written}")


def _with_dimensions(opened: Opened) -> Opened:
    """For a format that can hold them, netCDF-4 is read with all its dimensions and times."""
    named = registry.format_by_suffix(opened.file.name, plugins=False)
    is_netcdf = opened.format.name == "hdf5" and named is not None and named.name == "netcdf"
    if not (is_netcdf and opened.file.is_readable_here):
        return opened
    return opened._replace(format=registry.get_format("netcdf4"))


def _convert_table(job: _Conversion, worker_map: ClusterMap | None) -> str:
    dataset = dataset_of(job.opened, job.options, worker_map)
    schema = dataset.schema if job.columns is None else dataset.schema.select(job.columns)
    attrs = _variables_to_keep(job, dataset)
    if worker_map:
        rows = _write_there(job, dataset, worker_map)
    else:
        rows = _write_here(job, dataset, schema, attrs)
    dataset.warn_of_rejects()
    parts = [counted(rows, "row"), counted(len(schema), "column")]
    parts += [counted(job.shards, "shard")] if job.shards else []
    checked = "rows counted" if job.output.options.lossy else "verified"
    summary = ", ".join(parts + [checked] * job.verify)
    is_listing = {"dtype", "shape", "nan_count"} <= schema.keys() and _may_hold_tensors(
        job.opened[0]
    )
    return summary + " as a list of the tensors, without their values" * (job.verify and is_listing)


def _variables_to_keep(job: _Conversion, dataset: Dataset) -> dict[str, Any]:
    """The variables that travel as attrs. What cannot is an error with --verify, else a warning."""
    if job.columns or job.output.options.lossy:
        return {}
    from tabular.formats.commit.verify import keeps_attrs, variables_in_attrs, verify_whole

    names = variables_in_attrs(dataset)
    if job.verify:
        held = (keys_of(each, job.options) for each in job.opened)
        tables = next((keys for keys in held if len(keys) > 1 and "tensors" not in keys), [])
        verify_whole(dataset, tables, job.output)
        return {name: dataset.schema.attrs[name] for name in names}
    if names and not keeps_attrs(job.output.format):
        listed = ", ".join(map(repr, names))
        message = f"{job.output.name}: {listed} left out, since this format has no attrs"
        warnings.warn(message, TabularWarning, stacklevel=1)
    return {}


def _write_here(job: _Conversion, dataset: Dataset, schema: Schema, attrs: dict[str, Any]) -> int:
    from tabular.formats.commit.verify import verify_attrs, verify_rows

    def morsels() -> Iterator[Morsel]:
        if job.memory_limit is None:  # the engine takes a while to import
            return dataset.morsels(Request(job.columns))
        from tabular.engine.execute import stream
        from tabular.plan.nodes import Scan

        return stream(Scan(dataset, Request(job.columns)), memory_limit=job.memory_limit)

    def verify(paths: Sequence[Path]) -> None:
        verify_rows(run_morsels(morsels()), schema, paths, job.output)
        verify_attrs(attrs, paths, job.output)

    with Progress("Converting", dataset.row_count, "rows") as work:

        def run(morsel: Morsel, workspace: Workspace) -> Batch:
            batch = morsel(workspace)
            work.advance(len(batch))
            return batch

        rows = (partial(run, morsel) for morsel in morsels())
        if type(job.output) is not Output:
            from tabular.engine.partitioned_write import write_partitions

            output: Any = job.output
            return write_partitions(
                rows, schema, output, dataset.files, job.memory_limit, job.verify
            )
        return write_output(
            rows,
            schema,
            job.output,
            shards=job.shards,
            sources=dataset.files,
            row_count=None if dataset.rejects.skipping else dataset.row_count,
            before_publishing=verify if job.verify else None,
        )


def _write_there(job: _Conversion, dataset: Dataset, worker_map: ClusterMap) -> int:
    from tabular.cluster.cluster_execute import write
    from tabular.cluster.job import job_on
    from tabular.plan.nodes import Scan

    scan = Scan(dataset, Request(job.columns))
    with Progress("Converting"), job_on(worker_map.cluster, job.memory_limit) as work:
        return write(
            work, scan, job.output, shards=job.shards, sources=dataset.files, verify=job.verify
        )


def _may_hold_tensors(opened: Opened) -> bool:
    """The index of a sharded checkpoint is JSON."""
    return opened.format.load_tensors is not None or registry.family(opened.format) == "json"


def _tensors_to_carry(job: _Conversion) -> Tensors | None:
    """The input's tensors, unless it is to be converted as a table."""
    options = job.options
    if not all(map(tensor_format, job.opened)):
        return None
    if job.columns or job.shards or options.schema or options.key or job.output.options.key:
        return None
    first = Tensors(job.opened[:1], options, unpack=True)
    is_table = first.was_frame or (first.left_out and len(keys_of(job.opened[0], options)) < 2)
    if is_table:
        return None
    return first if len(job.opened) == 1 else Tensors(job.opened, options, unpack=True)


def _carry(tensors: Tensors, job: _Conversion, dtype: str | None, shard_size: str | None) -> str:
    from tabular.formats.commit.verify import verify_tensors

    output = job.output
    if tensors.left_out and not output.options.lossy:
        raise SchemaError(
            f"{', '.join(map(repr, tensors.left_out[:5]))} cannot be carried as tensors; "
            "leave them out with --lossy, or convert one table with --key"
        )
    sources = [file for each in job.opened for file in (each.file, *_shards_of(each))]
    verify = verify_tensors if job.verify else None
    files = write_tensors(tensors, output, dtype, shard_size, sources, verify)
    warn_of_skipped(job.options)
    shards = f", {counted(files, 'shard')}" if shard_size else ""
    checked = ", names checked" if output.options.lossy else ", verified"
    return counted(len(tensors), "tensor") + shards + checked * job.verify


def _shards_of(opened: Opened) -> list[File]:
    """Those that were found in a folder with a checkpoint's index."""
    return list(listed.values()) if isinstance(listed := opened.file.context, dict) else []


def _rejects_output(path: str, opened: Sequence[Opened], settings: dict[str, Any]) -> Output:
    """Checked before the work starts, so that a slip in its name does not waste that work."""
    output = Output(path, None if registry.format_by_suffix(path) else "csv", None, False, settings)
    output.protect([each.file for each in opened], [output.file_name])
    return output


def _write_rejects(options: ReadOptions, output: Output) -> None:
    from tabular.column.from_python import from_python

    listed = options.rejects.listed()
    kinds = Schema({"file": str, "line": int, "record": int, "offset": int, "reason": str})
    columns = {
        name: from_python([getattr(reject, name) for reject in listed], kind)
        for name, kind in kinds.items()
    }
    if registry.family(output.format) in ("csv", "json"):
        texts = [reject.data.decode(errors="backslashreplace") for reject in listed]
        columns["data"] = from_python(texts, types.string)
    else:
        columns["data"] = from_python([reject.data for reject in listed], types.binary)
    batch = Batch(columns)
    write_output(iter([given_morsel(batch)]), batch.schema, output)
