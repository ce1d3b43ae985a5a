"""Checks that a dataset's data is really there. Where it is not, HDF5 makes up fill values."""

from __future__ import annotations

from math import prod
from typing import Any

from h5py import h5d, h5s, h5z

from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles

# No filter packs real data tighter than this, so the rest was declared and never written.
_BEST_COMPRESSION = 100_000
SMALL_BYTES = 16 << 20


def check_storage(
    store: LinkedFiles, node: Hdf5Object, within: tuple[Hdf5Object, ...] = ()
) -> None:
    """`within` are the virtual datasets that led here."""
    dataset = store.get(node)
    plan, where = dataset.id.get_create_plist(), f"{node.file.name}, dataset {node.path!r}"
    _load_filters(plan, node)
    if plan.get_layout() == h5d.VIRTUAL and plan.get_virtual_count():
        _check_sources(store, node, plan, within)
        return
    itemsize = dataset.id.get_type().get_size()
    size = prod(dataset.shape or ()) * itemsize
    if plan.get_external_count() and within:
        reason = f"the source {node.path!r} of a virtual dataset has external storage"
        raise FormatError(node.file.name, f"{reason}, which cannot be kept to its folder")
    if plan.get_external_count():
        _check_external(store, node, plan, size)
    elif size >= SMALL_BYTES and size > _BEST_COMPRESSION * dataset.id.get_storage_size():
        check_fits_memory(size, f"{where}, which declares far more than the file holds")
    if plan.get_layout() == h5d.CHUNKED and size:
        check_fits_memory(prod(plan.get_chunk()) * itemsize, f"{where}, one chunk")


def _load_filters(plan: Any, node: Hdf5Object) -> None:
    for index in range(plan.get_nfilters()):
        number, _, _, name = plan.get_filter(index)
        if not h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401  (registers its filters)
        if not h5z.filter_avail(number):
            label = f"{number} ({name.decode(errors='replace') or 'unnamed'})"
            reason = f"dataset {node.path!r} needs the HDF5 filter {label}, which is not installed"
            raise FormatError(node.file.name, reason)


def _check_external(store: LinkedFiles, node: Hdf5Object, plan: Any, size: int) -> None:
    what = f"dataset {node.path!r} has external storage in"
    for index in range(plan.get_external_count()):
        location, offset, length = plan.get_external(index)
        side = store.side_file(node.file, location, what)
        if (used := min(length, size)) and offset + used > side.size:
            raise FormatError(node.file.name, f"{what} {side.name}, which is cut short")
        size -= used


def _check_sources(
    store: LinkedFiles, node: Hdf5Object, plan: Any, within: tuple[Hdf5Object, ...]
) -> None:
    what = f"virtual dataset {node.path!r} has a source"
    if any(node.identity == outer.identity for outer in within) or len(within) > 16:
        raise FormatError(node.file.name, f"{what} that leads back to it, or is nested too deeply")
    checked: dict[tuple[str, str], tuple[int, ...]] = {}
    for index in range(plan.get_virtual_count()):
        location, path = place = plan.get_virtual_filename(index), plan.get_virtual_dsetname(index)
        if "%" in location + path:
            raise FormatError(node.file.name, f"{what} named by a pattern, which cannot be checked")
        if place not in checked:
            is_here = location == "."
            file = node.file if is_here else store.side_file(node.file, location, f"{what} in")
            source = store.find(store.root(file), path)
            if source is None or not source.is_dataset:
                raise FormatError(
                    node.file.name, f"{what} {path!r} in {file.name}, which is missing"
                )
            check_storage(store, source, (*within, node))
            checked[place] = store.get(source).shape or ()
        if not _covers(checked[place], plan, index):
            raise FormatError(node.file.name, f"{what} {path!r} in {location!r} that is too small")


def _covers(shape: tuple[int, ...], plan: Any, index: int) -> bool:
    """Whether a source of this shape has all that one mapping takes from it."""
    taken, filled = plan.get_virtual_srcspace(index), plan.get_virtual_vspace(index)
    if _is_unlimited(taken) or _is_unlimited(filled):
        return True
    if taken.get_select_type() == h5s.SEL_ALL:
        return bool(prod(shape) == filled.get_select_npoints())
    bounds = taken.get_select_bounds()
    return bounds is None or (
        len(bounds[1]) == len(shape) and all(map(int.__lt__, bounds[1], shape))
    )


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*count, *block)
