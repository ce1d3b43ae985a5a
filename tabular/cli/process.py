"""Start-up and exit: the short cuts that a command can take, and that a library cannot."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module


def import_for_good(*modules: str) -> None:
    """Import modules without the garbage collector, which would search them again and again."""
    if modules[0] in sys.modules or not gc.isenabled():
        return
    # OpenBLAS starts its threads with NumPy, and by default they spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def without_teardown() -> Iterator[None]:
    """If the block exits, end the process after its exit handlers, and free nothing one by one."""
    codes: list[int] = []

    # Handlers run last to first, so by now the temporary files are gone.
    @atexit.register
    def leave() -> None:
        # A user's Python in the REPL may have left files to be closed.
        if codes and "tabular.cli.repl" not in sys.modules:
            with suppress(OSError, ValueError, AttributeError):  # the usual exit reports these
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(codes[0])

    try:
        yield
    except SystemExit as exit:
        if isinstance(exit.code, int):
            codes.append(exit.code)
        raise
