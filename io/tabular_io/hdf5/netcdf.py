"""netCDF-4 variables in HDF5: their dimensions, and their values by the CF conventions.

Times stay as they are stored. The full reading is that of `tabular_io.labelled`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabular.column import Column
from tabular.column.concat import concat
from tabular.column.layouts import nulls
from tabular_io.hdf5.attributes import read_attrs
from tabular_io.hdf5.datasets import Hdf5Dataset
from tabular_io.hdf5.linked_files import LinkedFiles
from tabular_io.tensor_tables.arrays import ragged_column, ragged_dtype, ragged_items
from tabular_io.tensor_tables.cf_packing import Packing, is_packable
from tabular_io.tensor_tables.parts import ColumnGroup, single
from tabular_io.tensor_tables.stored import Stored, blaming

_NAMING_ATTRS = ("bounds", "climatology", "coordinates")


def is_netcdf(store: LinkedFiles, datasets: Sequence[Hdf5Dataset]) -> bool:
    """Whether the conventions apply to these datasets. Early libraries left few marks."""
    if store.is_raw:
        return False
    root = store.attrs(store.root())
    return (
        any(name in root for name in ("_NCProperties", "_nc3_strict"))
        or store.file.name.lower().endswith((".nc", ".nc4"))
        or any(x.has_attributes and "_Netcdf4Dimid" in store.get(x.node).attrs for x in datasets)
    )


def dimensions(dataset: Hdf5Dataset) -> list[str | None]:
    """The path of each axis's dimension scale, where it has one."""
    store, node = dataset.store, dataset.node
    found: list[str | None] = [None] * len(dataset.shape or ())
    attrs = store.attrs(node) if dataset.has_attributes and found else {}
    if "DIMENSION_LIST" in attrs:
        for axis, scales in zip(range(len(found)), attrs["DIMENSION_LIST"], strict=False):
            found[axis] = store.path_of(node.file, scales[0]) if len(scales) else None
    elif attrs.get("CLASS") == b"DIMENSION_SCALE":
        found[0] = node.path
    return found


def row_dimension(
    arrays: Sequence[Hdf5Dataset], breaks_ties: bool
) -> tuple[int, str | None] | None:
    """The length and path of the commonest first dimension. Between equals, one that is no
    variable's later axis; then, if `breaks_ties`, that with the most data.
    """
    along: dict[str | int, list[Hdf5Dataset]] = {}
    later: set[str | int] = set()
    for array in arrays:
        first, *rest = (x or n for x, n in zip(dimensions(array), array.shape or (), strict=True))
        along.setdefault(first, []).append(array)
        later |= {*rest} - {first}
    ranks = {first: (len(own), first not in later) for first, own in along.items()}
    tied = [first for first, rank in ranks.items() if rank == max(ranks.values())]
    if len(tied) > 1 and not breaks_ties:
        return None
    best = max(tied, key=lambda first: sum(x.length * x.row_bytes for x in along[first]))
    return max(x.length for x in along[best]), best if isinstance(best, str) else None


class Variable:
    """A dataset, read as its values."""

    def __init__(self, dataset: Hdf5Dataset) -> None:
        self.dataset = dataset
        self._what = f"variable {dataset.node.path!r}"
        self._dimensions = dimensions(dataset)
        self._attrs = read_attrs(dataset.store, dataset.node)
        self.is_coordinate = self._dimensions[:1] == [dataset.node.path]
        self._packing, self._ragged = None, ragged_dtype(dataset.dtype)
        if is_packable(dtype := dataset.dtype if self._ragged is None else self._ragged):
            with blaming(dataset.node.file, self._what):
                self._packing = Packing(
                    dtype,
                    self._attrs,
                    default_fill=self._ragged is None,
                    ranges=not self.is_coordinate,
                    name=dataset.name,
                )

    @property
    def attrs(self) -> dict[str, Any]:
        attrs = self._packing.describe(self._attrs) if self._packing else dict(self._attrs)
        if self.dataset.row_shape and all(self._dimensions):
            attrs["dims"] = [str(path).rpartition("/")[2] for path in self._dimensions]
        return attrs

    @property
    def refers_to(self) -> list[str]:
        """The variables that hold its bounds and its further coordinates."""
        listed = (self._attrs.get(name) for name in _NAMING_ATTRS)
        return [name for text in listed if isinstance(text, str) for name in text.split()]

    def lies_along(self, dimension: str | None, length: int) -> bool:
        if not self.dataset.has_rows:
            return False
        own = self._dimensions[0]
        return own == dimension if own and dimension else self.dataset.length == length

    def part(self) -> ColumnGroup:
        """Its column. Along an unlimited dimension, the last rows may never have been written."""
        dataset = self.dataset

        def read(start: int, stop: int) -> Column:
            column = self._column(min(start, dataset.length), min(stop, dataset.length))
            lacking = stop - start - len(column)
            return concat([column, nulls(column.type, lacking)]) if lacking else column

        plain = dataset.part()
        if not self._packing:
            return replace(plain, read=lambda _, start, stop: [read(start, stop)])
        widening = max(self._packing.dtype.itemsize // dataset.dtype.itemsize, 1)
        return single(dataset.name, read, widening * plain.row_bytes, chunk_rows=plain.chunk_rows)

    def stored(self) -> Stored:
        stored, packing = self.dataset.stored(), self._packing
        if packing is None:
            return stored

        def unpack(array: Any) -> Any:
            with blaming(self.dataset.node.file, self._what):
                if self._ragged is None:
                    return packing.array(array)
                vectors = (packing.array(x.view(self._ragged)) for x in array.flat)
                return np.fromiter(vectors, object, array.size).reshape(array.shape)

        return stored.converted(packing.dtype if self._ragged is None else stored.dtype, unpack)

    def _column(self, start: int, stop: int) -> Column:
        if self._packing is None:
            return self.dataset.column(start, stop)
        with self.dataset.store.opened(self._what):
            stored = self.dataset.rows(start, stop)
            if self._ragged is None:
                return self._packing.column(stored)
            return ragged_column(stored, self._packing.column(ragged_items(stored, self._ragged)))
