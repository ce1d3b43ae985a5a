"""Workbooks: Excel's xlsx and xls, and OpenDocument's ods. Their sheets are the keys.

workbook    the cells of a sheet, through calamine
survey      what calamine does not tell: how far a sheet reaches, and its error cells
reader      the table among the cells, and its columns
"""

from __future__ import annotations

import re

from tabular.formats.protocol import Format, deferred, open_each

COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_PACKAGE_PART = rb"\[Content_Types\]\.xml|(_rels|docProps|xl|customXml|\[trash\]|META-INF)[/\\]"
_OPEN_DOCUMENT = rb"mimetype|(content|styles|meta|settings)\.xml|(Configurations2|Thumbnails)/"


def recognises(head: bytes) -> bool:
    """A compound file, or a ZIP archive whose first member is a part of such a document."""
    if not head.startswith(b"PK\x03\x04"):
        return head.startswith(COMPOUND_FILE)
    first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return bool(re.match(_PACKAGE_PART, first_name) or re.fullmatch(_OPEN_DOCUMENT, first_name))


FORMATS = (
    Format(
        "excel",
        suffixes=(".xlsx", ".xlsm", ".xls", ".ods"),
        recognises=recognises,
        open=open_each(deferred(f"{__name__}.reader", "open_table")),
        keys=deferred(f"{__name__}.reader", "keys"),
        read_settings=(
            "header",
            "skip_rows",
            "skip_rows_after_header",
            "skip_footer",
            "names",
            "null_values",
        ),
    ),
)
