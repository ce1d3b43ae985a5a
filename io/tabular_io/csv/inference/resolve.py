"""Schema resolution: the plans of columns, from the statistics of one file or of all shards."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import or_

from tabular.errors import TabularWarning
from tabular.formats.scan.record_table import RecordShards
from tabular_io.csv.inference import column_plans
from tabular_io.csv.inference.column_plans import ColumnPlan, InferenceContext
from tabular_io.csv.inference.stats import DATETIME, ColumnStats, Seen
from tabular_io.csv.reader import CsvFile
from tabular_io.csv.sniffer.dialect import NO_SEPARATOR
from tabular_io.layout_warnings import are_few, describe, doubt_of_cell

#: `Seen` bits, and the most digits before and after the decimal mark.
_ColumnFacts = tuple[int, int, int]


def plans_from(shards: Sequence[tuple[CsvFile, ColumnStats]]) -> dict[str, ColumnPlan]:
    """A plan for each column name, from the statistics as they stand."""
    merged = _merge(shards)
    around = _surroundings([reader for reader, _ in shards], merged)
    declared = {r.source.names[c]: kind for r, _ in shards for c, kind in r.declared.items()}
    return {
        name: column_plans.declare(declared[name], stats[0], around)
        if name in declared
        else column_plans.infer(*stats, around)
        for name, stats in merged.items()
    }


def settle(
    shards: RecordShards[CsvFile], readers: Sequence[CsvFile], names: Iterable[str] | None = None
) -> dict[str, ColumnPlan]:
    """The final plans, once passes have examined these columns. Rare ones need another pass."""
    merged = _merge(_found(readers))
    wanted = {name: merged[name][0] for name in (merged if names is None else names)}
    around = _surroundings(readers, merged)
    if any(column_plans.asks_neighbours(seen, around) for seen in wanted.values()):
        for reader in readers:
            reader.complete(range(len(reader.source.names)))
    if exact := {name for name, seen in wanted.items() if column_plans.needs_digits(seen)}:
        due = [reader for reader in readers if reader.uncounted(exact)]
        counting = partial(CsvFile.count_digits, names=exact)
        for reader, survey in shards.run_pass(counting, due).items():
            reader.findings.merge(survey.stats)
    return plans_from(_found(readers))


def _found(readers: Sequence[CsvFile]) -> list[tuple[CsvFile, ColumnStats]]:
    return [(reader, reader.findings.facts) for reader in readers]


def _merge(shards: Sequence[tuple[CsvFile, ColumnStats]]) -> dict[str, _ColumnFacts]:
    merged: dict[str, _ColumnFacts] = {}
    for reader, stats in shards:
        columns = zip(reader.source.names, *(array.tolist() for array in stats), strict=True)
        for name, seen, whole, places in columns:
            if name in merged:
                known = merged[name]
                seen, whole, places = seen | known[0], max(whole, known[1]), max(places, known[2])
            merged[name] = seen, whole, places
    return merged


def _surroundings(
    readers: Sequence[CsvFile], merged: Mapping[str, _ColumnFacts]
) -> InferenceContext:
    separators = {reader.source.dialect.separator for reader in readers}
    marks = reduce(
        or_, map(column_plans.decimal_marks_of, {stats[0] for stats in merged.values()}), 0
    )
    return InferenceContext(readers[0].settings, b"".join(sorted(separators)), marks)


def kept_columns(reader: CsvFile, stats: ColumnStats) -> range:
    """All the columns but the last ones that have no name and hold nothing."""
    count = len(reader.source.names)
    least = max(count - reader.source.unnamed, max(reader.declared, default=0) + 1)
    while count > least and not stats.seen[count - 1] & ~Seen.BLANK:
        count -= 1
    return range(count)


def warn_of_doubts(
    shards: RecordShards[CsvFile], readers: Sequence[CsvFile], settled: Mapping[str, ColumnPlan]
) -> None:
    """Warn of what is ambiguous: once for each cause, however many columns or files share it."""
    by_cause: dict[str, list[str]] = {}
    for name, plan in settled.items():
        if plan.doubt:
            by_cause.setdefault(plan.doubt, []).append(name)
    where = readers[0].file.name + (f" and {len(readers) - 1} more" if readers[1:] else "")
    messages = [*_about_layouts(shards, readers), *_about_odd_cells(shards, readers, settled)]
    by_header = {r.source.has_header: r.file.name for r in readers if r.source.names}
    if len(by_header) > 1:
        messages.append(
            f"{by_header[True]} seems to have a header, but {by_header[False]} does not; "
            "pass header=True or header=False"
        )
    for cause, names in by_cause.items():
        others = ", ".join(map(repr, names[1:9])) + (" and more" if names[9:] else "")
        likewise = f" (likewise {others})" if others else ""
        messages.append(f"{where}: column {names[0]!r} is kept as text, as {cause}{likewise}")
    is_undivided = readers[0].source.dialect.separator == NO_SEPARATOR
    has_commas = any(plan.options.point == ord(",") for plan in settled.values())
    if is_undivided and has_commas and readers[0].settings.decimal is None:
        messages.append(
            f"{where}: it has one name, so its commas were read as decimal marks; "
            "pass decimal=',' to confirm that, or sep=','"
        )
    for message in messages:
        warnings.warn(message, TabularWarning, stacklevel=2)


def _about_layouts(shards: RecordShards[CsvFile], readers: Sequence[CsvFile]) -> Iterator[str]:
    """What was set aside, or could have been. One file speaks for those that are like it."""
    alike: dict[Hashable, list[CsvFile]] = {}
    for reader in readers:
        source, has_repeats = reader.source, bool(reader.findings.repeats)
        parts = tuple(aside.part for aside in source.asides if aside.is_guess)
        if parts or source.doubts or has_repeats:
            advice = tuple(re.sub(r".*; |\d", "", doubt) for doubt in source.doubts)
            alike.setdefault((parts, advice, has_repeats), []).append(reader)
    for reader, *others in alike.values():
        source, repeats = reader.source, reader.findings.repeats
        asides, doubts = list(source.asides), list(source.doubts)
        if repeats:
            line = shards.call(partial(CsvFile.line_at, offset=min(repeats)), reader)
            place = f"line {line}" + f" and {len(repeats) - 1:,} more" * (len(repeats) > 1)
            if source.drops_repeats:
                asides.append(source.repeat_at(place))
            else:
                doubts.append(
                    f"the header is repeated on {place}, and was kept as a row of text; "
                    "filter it out, or pass skip_rows_after_header=0 to confirm that"
                )
        likewise = f" (likewise {len(others):,} more)" * bool(others)
        yield f"{reader.file.name}{likewise}: {describe(asides, doubts)}"


def _about_odd_cells(
    shards: RecordShards[CsvFile], readers: Sequence[CsvFile], settled: Mapping[str, ColumnPlan]
) -> Iterator[str]:
    """The columns that would be numbers or dates but for a few cells."""
    texts = {name for name, plan in settled.items() if plan == column_plans.TEXT}
    kinds: dict[str, str] = {}
    culprits: dict[str, tuple[CsvFile, int]] = {}
    clean_rows = dict.fromkeys(texts, 0)
    for reader in readers if texts else ():
        seen, usual = reader.findings.facts.seen.tolist(), reader.source.shape.kinds
        for column, name in enumerate(reader.source.names):
            if name not in texts or column in reader.declared:
                continue
            # A pass stops looking at a column's first text, so it may have seen no value.
            kind = usual[column] if column < len(usual) else None
            if seen[column] & (DATETIME | Seen.TIME | Seen.NUMBER) and kind in (None, "text"):
                kind = "number" if seen[column] & Seen.NUMBER else "moment"
            if kind in ("number", "moment"):
                kinds.setdefault(name, kind)
            if seen[column] & Seen.TEXT:
                culprits.setdefault(name, (reader, column))
            elif kind in ("number", "moment"):
                clean_rows[name] += reader.rows
    if not (suspects := {name: culprits[name] for name in culprits if name in kinds}):
        return
    from tabular_io.csv.inference.odd_cells import find_odd_cells

    for reader in dict.fromkeys(reader for reader, _ in suspects.values()):
        known = reader.findings.odd_cells
        own = {
            c: kinds[name] for name, (r, c) in suspects.items() if r is reader and c not in known
        }
        known |= shards.call(partial(find_odd_cells, kinds=own), reader) if own else {}
    found = ((name, reader.findings.odd_cells[c]) for name, (reader, c) in suspects.items())
    odd = [(name, x) for name, x in found if x and are_few(x.alike, x.others + clean_rows[name])]
    if odd:
        (name, cell), others = odd[0], [f"{name!r} at line {x.line}" for name, x in odd[1:9]]
        values = "numbers" if kinds[name] == "number" else "dates or times"
        doubt = doubt_of_cell(name, values, f"line {cell.line}", cell.text)
        yield f"{cell.file}: {doubt}" + f" (likewise {', '.join(others)})" * bool(others)
