"""Layout warnings: the lines set aside from a table, as attrs, and the wording of each doubt."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Part(Enum):
    """The key in `attrs` of some lines, what to call them, and the setting that counts them."""

    PREAMBLE = "preamble", "a preamble", "skip_rows"
    SUBHEADER = "subheader", "units or more of the header", "skip_rows_after_header"
    REPEATED = "repeated_header", "the header again", ""
    FOOTER = "footer", "a footer", "skip_footer"

    def __init__(self, key: str, noun: str, setting: str) -> None:
        self.key, self.noun, self.setting = key, noun, setting


class Aside(NamedTuple):
    """Lines outside the table. `count` includes blank ones, and `place` says where they are."""

    part: Part
    lines: tuple[str, ...]
    place: str
    count: int  # type: ignore[assignment]
    is_guess: bool = True


def span_of(noun: str, first: int, count: int) -> str:
    return f"{noun} {first}" if count == 1 else f"{noun}s {first} to {first + count - 1}"


def attrs_of(asides: Iterable[Aside]) -> dict[str, list[str]]:
    return {aside.part.key: list(aside.lines) for aside in asides if aside.lines}


def describe(asides: Iterable[Aside], doubts: Iterable[str]) -> str:
    """The one warning about a file's layout; empty if nothing was guessed."""
    guessed = [aside for aside in asides if aside.is_guess and aside.lines]
    if not guessed:
        return "; ".join(doubts)
    listed = (f"{x.place} ({x.part.noun}: {x.lines[0][:40]!r})" for x in guessed)
    counted = [(x.part.setting, x.count) for x in guessed if x.part is not Part.REPEATED]
    confirming = ", ".join(f"{setting}={count}" for setting, count in counted)
    keeping = ", ".join(f"{setting}=0" for setting, _ in counted) or "skip_rows_after_header=0"
    advice = f"{confirming} to confirm that, or " * bool(counted) + f"{keeping} to keep them"
    return "; ".join([f"set aside in attrs {', '.join(listed)}; pass {advice}", *doubts])


def doubt_of_footer(place: str, text: str, count: int) -> str:
    return (
        f"{place} ({text[:40]!r}) may be a total or a footer, and was kept as a row; "
        f"pass skip_footer={count} to set it aside, or skip_footer=0 to confirm that"
    )


def are_few(odd: int, others: int) -> bool:
    """Whether so many odd cells are exceptions in a column, rather than its nature."""
    return 0 < odd < others and odd <= max(3, others // 10)


def doubt_of_cell(name: str, values: str, place: str, cell: str) -> str:
    return (
        f"column {name!r} is kept as text, as {place} has {cell[:40]!r} among {values}; "
        "list such cells in null_values=, or give the type in schema= to confirm that"
    )
