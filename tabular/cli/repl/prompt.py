"""The line editor: its keys, its saved history, and the loop that Ctrl-C does not end."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from tabular import __version__
from tabular.cli.repl.completer import ReplCompleter
from tabular.cli.repl.entries import is_block, is_complete, language_of, split_entries
from tabular.cli.repl.evaluate import run_lines
from tabular.cli.repl.lexer import STYLE, ReplLexer
from tabular.cli.repl.session import Session
from tabular.cli.terminal import say

_PROMPT = "tb> "
_CONTINUATION = "... "
_INDENT = "    "


def converse(session: Session) -> None:
    """Read and run entries until the user leaves."""
    say(f"tabular {__version__}. SQL ends with ; and the rest is Python. Try .help", "dim")
    completer = ReplCompleter(session)
    editor: PromptSession[str] = PromptSession(
        [("class:prompt", _PROMPT)],
        multiline=True,
        prompt_continuation=[("class:hint", _CONTINUATION)],
        rprompt=lambda: [("class:hint", _hint(session, editor))],
        lexer=ReplLexer(session.variables),
        style=STYLE,
        completer=completer,
        complete_while_typing=False,
        reserve_space_for_menu=6,
        history=open_history(),
        key_bindings=_keys(session, completer),
        enable_suspend=True,
        enable_open_in_editor=True,
        output=create_output(always_prefer_tty=True),
    )
    while True:
        try:
            _one_turn(session, editor)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _one_turn(session: Session, editor: PromptSession[str]) -> None:
    text = editor.prompt()
    try:
        run_lines(session, text.split("\n"))
    except KeyboardInterrupt:
        sys.stderr.write("\r")  # over the terminal's own ^C
        say("Cancelled.", "warning")


def _last_entry(session: Session, text: str) -> str:
    return ["", *(entry.text for entry in split_entries(text.split("\n"), session.variables))][-1]


def _is_ready(session: Session, text: str) -> bool:
    """Whether Enter runs the text. As in Python's own shell, an empty line ends a block."""
    entry = _last_entry(session, text)
    if is_block(entry, session.variables) and "\n" in entry:
        return not entry.rpartition("\n")[2].strip() and is_complete(entry)
    return is_complete(entry, session.variables)


def _hint(session: Session, editor: PromptSession[str]) -> str:
    text = editor.default_buffer.text
    if editor.app.is_done or "\n" not in text or text.rpartition("\n")[2].strip():
        return ""
    is_open_sql = language_of(text, session.variables) == "sql" and not is_complete(text)
    return "end with ;" if is_open_sql else ""


def _keys(session: Session, completer: Completer) -> KeyBindings:
    keys, is_editing = KeyBindings(), has_focus("DEFAULT_BUFFER")

    @keys.add("enter", filter=is_editing)
    def run_or_go_on(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif _is_ready(session, buffer.text):
            buffer.text = buffer.text.rstrip()
            buffer.validate_and_handle()
        else:
            add_line(event)

    @keys.add("escape", "enter", filter=is_editing)
    def add_line(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        line = buffer.document.current_line_before_cursor
        # Lines that a program sends, or a terminal pastes as keys, bring their own margins.
        is_typed = not event.app.key_processor.input_queue
        margin = line[: len(line) - len(line.lstrip())] + _INDENT * line.endswith(":")
        wants_margin = is_typed and is_block(buffer.text, session.variables)
        buffer.insert_text("\n" + margin * wants_margin)

    @keys.add("tab", filter=is_editing)
    def complete(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state:
            buffer.complete_next()
        elif buffer.text and not buffer.document.current_line_before_cursor.strip():
            buffer.insert_text(_INDENT)
        elif len(offers := list(completer.get_completions(buffer.document, CompleteEvent()))) == 1:
            buffer.apply_completion(offers[0])
        elif offers:
            buffer.start_completion(insert_common_part=True)

    return keys


# The history may hold paths, values and tokens, so only the user can read it.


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
