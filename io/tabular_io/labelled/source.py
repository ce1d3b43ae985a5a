"""`Source`: the variables of one group, as xarray presents them, and which group that is."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from tabular.column import Schema
from tabular.errors import FormatError, SchemaError, TabularError, TabularWarning, suggestion
from tabular.formats.storage.file import File
from tabular_io.labelled import library
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.arrays import ragged_dtype
from tabular_io.tensor_tables.parts import unique_name


class Written(NamedTuple):
    """What a file that was written from a frame says of that frame."""

    #: Its attrs are only those that the format has no place for.
    schema: Schema
    rows: list[str]
    sizes: dict[str, int]
    #: The dimensions that the writer had to name itself.
    unnamed: list[str]
    #: The tensor columns that have null rows.
    null_cells: list[str]

    def dump(self) -> str:
        return metadata.dump({**self._asdict(), "schema": metadata.schema_metadata(self.schema)})

    @classmethod
    def parse(cls, file: File, text: Any) -> Written:
        found = metadata.parse(file, text)
        try:
            schema = metadata.read_schema(file, found["schema"])
            rows, unnamed, null_cells = ([*found[k]] for k in ("rows", "unnamed", "null_cells"))
            return cls(schema, rows, dict(found["sizes"]), unnamed, null_cells)
        except (LookupError, TypeError, ValueError) as error:
            raise metadata.damaged(file, error) from error


@dataclass
class Source:
    """Each of `variables` is an `xarray.Variable`, whose values are read inside `opened()`."""

    name: str
    variables: dict[str, Any]
    attrs: dict[str, Any]
    coordinates: set[str]
    opened: Callable[[], AbstractContextManager[Any]] = nullcontext
    #: Whether netCDF's default fill values are missing values.
    default_fill: bool = False
    written: Written | None = None
    #: False for plain Zarr arrays, whose dimensions have only the names that we gave them.
    names_dims: bool = True

    @classmethod
    def of_groups(cls, name: str, groups: Sequence[tuple[Mapping[str, Any], Any]]) -> Source:
        """From the stored variables and attrs of a group and, before it, of those above it."""
        *above, (own, attrs) = groups
        sizes = {dim: size for variable in own.values() for dim, size in variable.sizes.items()}
        inherited = {
            dim: variables[dim]
            for variables, _ in above
            for dim, size in sizes.items()
            if dim in variables and variables[dim].sizes == {dim: size}
        }
        stored = {**inherited, **own}
        # xarray would take an object for a scalar, and fail on a variable-length vector.
        dense = {key: x for key, x in stored.items() if ragged_dtype(x.dtype) is None}
        variables, attrs, coordinates = library("xarray").conventions.decode_cf_variables(
            dense, attrs, mask_and_scale=False, decode_times=False, decode_timedelta=False
        )
        return cls(name, {**stored, **variables}, dict(attrs), set(coordinates))


def lazy_variable(
    dims: Sequence[str], array: Any, attrs: Mapping[str, Any], chunks: Sequence[int] | None
) -> Any:
    """The `xarray.Variable` of a backend's array. Of a matrix along (n, n), the axes are n, n_2."""
    taken: set[str] = set()
    distinct = [unique_name(dim, taken) for dim in dims]
    encoding = {"preferred_chunks": dict(zip(distinct, chunks, strict=True))} if chunks else {}
    data = library("xarray.core.indexing").LazilyIndexedArray(array)
    return library("xarray").Variable(distinct, data, attrs, encoding)


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Report whatever the libraries and their codecs raise as a `FormatError` about `what`."""
    try:
        yield
    except SchemaError as error:
        raise FormatError(name, f"cannot read {what}: {error}") from error
    except (TabularError, Warning, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise FormatError(name, f"cannot read {what}: {cause}") from error


def group_paths(name: str, key: str | None, keys: Callable[[], Sequence[str]]) -> list[str]:
    """The path of the group to read, after those of the groups above it. The root's is empty."""
    if key is None:
        found = keys()
        key = "/" if "/" in found or not found else found[0]
        listed = ", ".join(repr(other) for other in found[:100] if other != "/")
        if len(found) > 1 and key != "/":
            raise SchemaError(f"{name}: it has {len(found)} groups; choose one with key=: {listed}")
        if len(found) > 1:
            message = f"{name}: only the root group is read; choose another with key=: {listed}"
            warnings.warn(message, TabularWarning, stacklevel=2)
    steps = [step for step in key.split("/") if step]
    return ["/".join(steps[:k]) for k in range(len(steps) + 1)]


def no_group(name: str, key: str | None, keys: Sequence[str]) -> SchemaError:
    advice = "; key= names a group, and variables= picks from its variables"
    return SchemaError(f"{name} has no group {key!r}{suggestion(str(key), keys) or advice}")
