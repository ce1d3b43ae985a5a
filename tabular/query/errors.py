"""Errors that show the line of the query, with a caret at the place."""

from __future__ import annotations

import re
from types import TracebackType

from sqlglot import exp

from tabular.errors import SchemaError

_WIDEST_LINE = 100


class QueryError(SchemaError):
    """An error at an offset in the query. With a `word`, it is at the nearest use of that word."""

    def __init__(self, reason: str, place: exp.Expr | int = 0, word: str = "") -> None:
        super().__init__(reason)
        self._offset = place if isinstance(place, int) else offset_of(place)
        self._word = word

    def shown_in(self, text: str) -> SchemaError:
        """The error as the user sees it."""
        uses = re.finditer(rf"(?<!\w){re.escape(self._word)}(?!\w)", text, re.IGNORECASE)
        starts = [use.start() for use in uses] if self._word else []
        offset = min(starts, key=lambda start: abs(start - self._offset), default=self._offset)
        line = text.count("\n", 0, offset) + 1
        before = text[text.rfind("\n", 0, offset) + 1 : offset]
        after = text[offset:].partition("\n")[0].rstrip()
        if len(before) + len(after) > _WIDEST_LINE:
            half = _WIDEST_LINE // 2
            before = "..." + before[-half:] if len(before) > half else before
            after = after[:half] + "..." if len(after) > half else after
        shown = "".join(letter if letter.isprintable() else " " for letter in before + after)
        margin = f"  {line} | "
        return SchemaError(f"{self}\n{margin}{shown}\n{' ' * (len(margin) + len(before))}^")


class at:
    """Gives any `SchemaError` that has no place yet the place of this node."""

    def __init__(self, node: exp.Expr) -> None:
        self._node = node

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, SchemaError) and not isinstance(error, QueryError):
            raise QueryError(str(error), self._node) from None


def offset_of(node: exp.Expr) -> int:
    """Where a node starts, as nearly as the parser noted."""
    if "start" in node.meta:
        return int(node.meta["start"])
    noted = [part.meta.get("start", part.meta.get("near")) for part in node.walk()]
    if offsets := [offset for offset in noted if offset is not None]:
        return int(min(offsets))
    return 0 if node.parent is None else offset_of(node.parent)


def unsupported(what: str, node: exp.Expr, advice: str = "") -> QueryError:
    """The refusal of some SQL by name."""
    first_word = what.partition(" ")[0]
    reason = f"{what} is not supported" + (f"; {advice}" if advice else "")
    return QueryError(reason, node, first_word if first_word.isupper() else "")
