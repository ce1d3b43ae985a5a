"""An HDF5 file and those it links to. Links are followed here, and never by the library.

Files are open only during a read, so that nothing stays locked and a fork finds no handles.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import h5py
from h5py import h5d, h5g, h5i, h5l, h5p, h5r, h5t

from tabular.errors import FormatError, LimitError
from tabular.formats.protocol import ReadOptions
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.hdf5 import validation
from tabular_io.tensor_tables.side_files import side_file

# What h5py raises for a damaged file, and what follows from metadata that makes no sense.
FAULTS = (OSError, RuntimeError, ValueError, TypeError, LookupError, AttributeError, OverflowError)
_MOST_HOPS = 40


class Hdf5Object(NamedTuple):
    """An object that is at `address`, a path of hard links, in `file`. Users know it as `path`."""

    file: File
    address: bytes
    path: str
    kind: int
    #: The same for each name of one object, while the files stay open.
    identity: tuple[Any, Any]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_group(self) -> bool:
        return bool(self.kind == h5g.GROUP)

    @property
    def is_dataset(self) -> bool:
        return bool(self.kind == h5g.DATASET)


class BrokenLinkError(FormatError):
    """A soft link that leads nowhere, which is as if it were not there."""


class LinkedFiles:
    """Every method but `opened` must be called inside `opened()`."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file = file
        self.limits = options.limits
        self._allow_external = bool(options.settings.get("allow_external"))
        #: Whether the stored values are wanted, with no convention of netCDF's applied.
        self.is_raw = bool(options.settings.get("raw"))
        self._local = threading.local()
        self._children: dict[Hdf5Object, list[Hdf5Object]] = {}
        self._sound_heaps: dict[Any, set[int]] = {}
        self._sound_attrs: set[Hdf5Object] = set()
        #: What has been learnt of each dataset, for whoever opens it next.
        self.known: dict[Hdf5Object, Any] = {}
        self._paths: dict[Any, str] = {}

    @contextmanager
    def opened(self, what: str = "it as HDF5") -> Iterator[None]:
        """Keep the files open for this thread, and report the library's errors as ours."""
        is_outermost = not hasattr(self._local, "handles")
        if is_outermost:
            self.file.check_unchanged()
            self._local.handles = {}
        try:
            yield
        except FAULTS as error:
            self.file.check_unchanged()  # the better explanation
            raise FormatError(self.file.name, f"cannot read {what}: {error}") from error
        except MemoryError:
            raise LimitError(f"{self.file.name}: out of memory while reading {what}") from None
        finally:
            if is_outermost:
                for handle in vars(self._local).pop("handles").values():
                    handle.close()

    def root(self, file: File | None = None) -> Hdf5Object:
        return self._node(file or self.file, b"/")

    def get(self, node: Hdf5Object) -> Any:
        """The h5py group or dataset."""
        return self._handle(node.file)[node.address]

    def attrs(self, node: Hdf5Object) -> Any:
        """The h5py attributes of a group or a dataset, once they are safe to read."""
        holder = self.get(node)
        if node not in self._sound_attrs:
            counts = {}
            for name in holder.attrs:
                try:
                    stored = (attribute := holder.attrs.get_id(name)).get_type()
                except FAULTS:  # then h5py cannot read its value either
                    continue
                validation.check_type(stored)
                is_text = stored.get_class() == h5t.STRING and stored.is_variable_str()
                if is_text or stored.get_class() == h5t.VLEN:
                    counts[attribute.name] = attribute.get_space().get_simple_extent_npoints()
            if counts and self.has_usual_addresses(node.file):
                low, high = node.identity[1]  # two C longs, which on Windows have 32 bits
                for name, handles in validation.attribute_handles(node.file, low | high << 32):
                    if name in counts:
                        self.check_handles(node.file, handles[: counts[name]])
            self._sound_attrs.add(node)
        return holder.attrs

    def path_of(self, file: File, reference: Any) -> str:
        """The path of the object that a reference points to, which takes a search of the file."""
        target = h5r.dereference(reference, self._handle(file).id)
        if (key := (file.identity, h5g.get_objinfo(target).objno)) not in self._paths:
            self._paths[key] = h5i.get_name(target).decode(errors="backslashreplace").lstrip("/")
        return self._paths[key]

    def check_handles(self, file: File, handles: Array) -> None:
        validation.check_handles(file, handles, self._sound_heaps.setdefault(file.identity, set()))

    def has_usual_addresses(self, file: File) -> bool:
        """Whether they have 8 bytes and count from the start of the file, with no user block."""
        plan = self._handle(file).id.get_create_plist()
        return plan.get_sizes() == (8, 8) and not plan.get_userblock()

    def data(self, node: Hdf5Object, has_side_files: bool) -> Any:
        """A dataset's low-level handle, for reading. No other may be open if it has side files."""
        access = None
        if has_side_files:  # which the library would look for in the working directory
            folder = os.fsencode(os.path.dirname(os.path.abspath(node.file.name)))
            access = h5p.create(h5p.DATASET_ACCESS)
            access.set_efile_prefix(folder)
            access.set_virtual_prefix(folder)
        return h5d.open(self._handle(node.file).id, node.address, access)

    def find(self, start: Hdf5Object, path: str) -> Hdf5Object | None:
        """The object at a path from `start`, if there is one."""
        steps = [step for step in path.split("/") if step not in ("", ".")]
        try:
            found = self._follow(start, "/".join(steps).encode(errors="surrogateescape"), [0])
        except BrokenLinkError:
            return None
        return found._replace(path="/".join(filter(None, [start.path, *steps])))

    def children(self, group: Hdf5Object) -> list[Hdf5Object]:
        """The groups and datasets in a group, sorted by name."""
        if group not in self._children:
            self._children[group] = self._listed(group)
        return self._children[group]

    def _listed(self, group: Hdf5Object) -> list[Hdf5Object]:
        found = []
        for name in h5g.open(self._handle(group.file).id, group.address):
            try:
                child = self._follow(group, name, [0])
            except BrokenLinkError:
                continue
            path = f"{group.path}/{name.decode(errors='backslashreplace')}".removeprefix("/")
            if child.is_group or child.is_dataset:
                found.append(child._replace(path=path))
        return sorted(found, key=lambda node: node.name)

    def walk(
        self, top: Hdf5Object, enter: Callable[[Hdf5Object, Hdf5Object], bool] | None = None
    ) -> Iterator[tuple[Hdf5Object, list[Hdf5Object]]]:
        """Each group with its children, but for those that fail `enter(group, child)`.

        A group with several names is entered under each, but not inside itself, and not below an
        alias: a few links could otherwise make more paths than there is time to list.
        """
        seen = set()
        pending: list[tuple[Hdf5Object, frozenset[Any], bool]] = [(top, frozenset(), False)]
        while pending:
            group, above, below_alias = pending.pop()
            is_alias = group.identity in seen
            if group.identity in above or (is_alias and below_alias):
                continue
            self.limits.check("nesting", len(above), f"{self.file.name}, group {group.path!r:.60}")
            seen.add(group.identity)
            yield group, (children := self.children(group))
            inner = (x for x in reversed(children) if x.is_group and (not enter or enter(group, x)))
            pending += [(x, above | {group.identity}, is_alias or below_alias) for x in inner]

    def side_file(self, owner: File, location: str | bytes, what: str) -> File:
        return side_file(owner, os.fsdecode(location), what, self._allow_external)

    def _follow(self, node: Hdf5Object, path: bytes, hops: list[int]) -> Hdf5Object:
        node = self.root(node.file) if path.startswith(b"/") else node
        for name in path.split(b"/"):
            if name not in (b"", b"."):
                node = self._step(node, name, hops)
        return node

    def _step(self, group: Hdf5Object, name: bytes, hops: list[int]) -> Hdf5Object:
        """`hops` counts the links followed so far, so that a circle of them ends."""
        links, address = self._handle(group.file).id.links, group.address.rstrip(b"/") + b"/" + name
        if not group.is_group or not links.exists(address) or hops[0] > _MOST_HOPS:
            raise BrokenLinkError(group.file.name, f"it has no object {address!r}")
        kind = links.get_info(address).type
        if kind == h5l.TYPE_HARD:
            return self._node(group.file, address)
        hops[0] += 1
        shown, start, target = repr(address.decode(errors="replace")), group, links.get_val(address)
        if kind != h5l.TYPE_SOFT:
            location, target = target
            start = self.root(self.side_file(group.file, location, f"{shown} is a link to"))
        try:
            return self._follow(start, target, hops)
        except BrokenLinkError as error:
            if kind == h5l.TYPE_SOFT and error.path == group.file.name:
                raise
            reason = f"{shown} is a link to an object that is missing from {error.path}"
            raise FormatError(group.file.name, reason) from None

    def _node(self, file: File, address: bytes) -> Hdf5Object:
        status = h5g.get_objinfo(self._handle(file).id, address)
        return Hdf5Object(file, address, "", status.type, (status.fileno, status.objno))

    def _handle(self, file: File) -> Any:
        handles = self._local.handles
        if file.identity not in handles:
            file.check_unchanged()
            if not file.size:
                raise FormatError(file.name, "the file is empty")
            try:
                handles[file.identity] = h5py.File(file.path, "r")
            except OSError as error:
                reason = f"it is cut short, damaged or being written, or is not HDF5: {error}"
                raise FormatError(file.name, reason) from error
        return handles[file.identity]
