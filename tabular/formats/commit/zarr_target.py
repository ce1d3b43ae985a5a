"""The destination of a Zarr store."""

from __future__ import annotations

from collections.abc import Sequence

from tabular.errors import FormatError
from tabular.formats.commit.folder_target import FolderTarget
from tabular.formats.storage.zarr_folder import DOCUMENTS


class ZarrTarget(FolderTarget):
    _ROOTS = (*DOCUMENTS, ".zmetadata")

    def _check_replaceable(self, names: Sequence[str]) -> None:
        if names and {*DOCUMENTS}.isdisjoint(names):
            reason = "cannot write it: something is there that is not a whole Zarr store"
            raise FormatError(self.name, reason, detail="Delete it first, or use another name.")
