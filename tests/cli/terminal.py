"""The REPL on a pseudo-terminal, and the screen that a person would see."""

import os
import re
import sys
import time

import pexpect
import pyte

PATIENCE = 180
# The editor would ask where the cursor is, and print a warning if the answer came late.
SETTINGS = {"TERM": "xterm-256color", "PYTHONUTF8": "1", "PROMPT_TOOLKIT_NO_CPR": "1"}


class Terminal:
    def __init__(self, *arguments, rows=40, columns=80, **environment):
        self.screen, self.raw = pyte.Screen(columns, rows), b""
        self._stream = pyte.ByteStream(self.screen)
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")
        }
        self.process = pexpect.spawn(
            sys.executable,
            ["-m", "tabular", *arguments],
            dimensions=(rows, columns),
            env={**inherited, **SETTINGS, **environment},
        )
        self.process.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, pattern):
        """Read until the screen matches."""
        deadline = time.monotonic() + PATIENCE
        while not re.search(pattern, self.text):
            assert self._read(deadline), f"never saw {pattern!r} in:\n{self.text}"

    def _read(self, deadline):
        try:
            chunk = self.process.read_nonblocking(1 << 16, max(deadline - time.monotonic(), 0))
        except (pexpect.TIMEOUT, pexpect.EOF):
            return False
        self.raw += chunk
        self._stream.feed(chunk)
        return time.monotonic() < deadline

    def type(self, keys, then):
        self.process.send(keys)
        self.wait_for(then)

    def enter(self, line, then):
        """Run a line, and wait for its output to end with `then` and a new prompt."""
        self.type(f"{line}\r", rf"{then}\ntb>\Z")

    def exit_code(self):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        assert time.monotonic() < deadline, f"it is still running:\n{self.text}"
        return self.process.wait()
