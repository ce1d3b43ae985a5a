"""An exception as a message for the user of the command line."""

from __future__ import annotations

from tabular.errors import TabularError

# The library's advice, in the words of the command line.
_SPELLINGS = {
    "lossy=True": "--lossy",
    'on_error="skip"': "--skip-bad",
    "allow_external=True": "--allow-external",
    "raw=True": "--raw",
}


def explained(error: Exception) -> str:
    match error:
        case TabularError() | OSError():
            message = str(error)
            for argument, option in _SPELLINGS.items():
                message = message.replace(argument, option)
            return message
        case MemoryError():
            return "out of memory"
    return f"a fault in tabular: {error!r}\nRun it again with --debug to see where."
