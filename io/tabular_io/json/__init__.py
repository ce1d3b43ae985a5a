"""JSON and JSON Lines. One reader serves both, and takes a file's shape from its content.

`scanner` checks a block's syntax and notes its values by path; `inference` finds types from them;
`convert` builds the arrays. `reader` runs those over a file, and `table` over all the shards.
"""

from __future__ import annotations

from collections.abc import Sequence

from tabular.formats.protocol import Format, deferred
from tabular_io.json.sniffer.recognition import recognises


def _format(name: str, suffixes: Sequence[str], lines: bool) -> Format:
    return Format(
        name,
        suffixes,
        recognises,
        open=deferred(f"{__name__}.table", "open_tables", lines=lines),
        writer=deferred(f"{__name__}.writer", "JsonWriter", lines=lines),
        of_records=True,
        read_settings=("encoding",),
    )


FORMATS = (
    _format("json", (".json", ".geojson"), lines=False),
    _format("jsonl", (".jsonl", ".ndjson"), lines=True),
)
