"""The saved history. Entries may hold paths, values and tokens, so only the user can read it."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from tabular.cli.terminal import say


class _PrivateHistory(FileHistory):
    def store_string(self, string: str) -> None:
        # A full disk, or text that is not Unicode, costs the entry and no more.
        with suppress(OSError, UnicodeError):
            _make_private(Path(os.fsdecode(self.filename)))
            super().store_string(string)


def open_history() -> History:
    """`TABULAR_HISTORY` names the file; if it is empty, nothing is saved."""
    if (setting := os.environ.get("TABULAR_HISTORY")) == "":
        return InMemoryHistory()
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    path = Path(os.path.expanduser(setting or os.path.join(state, "tabular", "history")))
    try:
        _make_private(path)
    except OSError as error:
        say(f"warning: the history will not be saved: {error}", "warning")
        return InMemoryHistory()
    return _PrivateHistory(path)


def _make_private(path: Path) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    open(path, "a+b", buffering=0, opener=partial(os.open, mode=0o600)).close()
    if stat.S_ISREG(mode := path.stat().st_mode) and mode & 0o077:
        path.chmod(0o600)
