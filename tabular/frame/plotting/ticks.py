"""Round steps for bins and for the terminal's ticks: 1, 2, 5 for numbers, and the calendar's."""

from __future__ import annotations

import datetime as dt
import math
from typing import NamedTuple

from tabular.column.to_python import time_zone
from tabular.frame.plotting.chart import DAY, Axis

YEAR = 31_556_952
_CLOCK_STEPS = [unit * n for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)]
_CLOCK_STEPS += [3600 * n for n in (1, 2, 3, 6, 12, 24, 48, 168, 336)]
_MONDAY = dt.datetime(1970, 1, 5)


class Step(NamedTuple):
    """A fraction, since `3 * 1 / 10` is 0.3, and `3 * 0.1` is not."""

    size: float
    divisor: float = 1.0

    def __float__(self) -> float:
        return self.size / self.divisor

    def multiples(self, low: float, high: float) -> list[float]:
        first, last = math.ceil(low / float(self)), math.floor(high / float(self))
        return [k * self.size / self.divisor for k in range(first, last + 1)]


def round_step(least: float, axis: Axis) -> Step:
    """The smallest round step from `least` up."""
    if axis.kind in ("time", "clock") and least > 1:
        if least > _CLOCK_STEPS[-1]:
            return Step(DAY * float(round_step(least / DAY, Axis(""))))
        return Step(float(next(step for step in _CLOCK_STEPS if step >= least)))
    least = max(least, 1 if axis.kind in ("whole", "category") else 1e-300)
    power = math.floor(math.log10(least))
    size = next((n for n in (1.0, 2.0, 5.0) if n * 10.0**power >= least), 10.0)
    return Step(size * 10.0**power) if power >= 0 else Step(size, 10.0**-power)


def find_ticks(axis: Axis, low: float, high: float, most: int) -> dict[float, str]:
    """About `most` round positions between two, with their labels."""
    if axis.kind == "category":
        return dict(enumerate(axis.names))
    find = {"time": _time_ticks, "clock": _time_ticks, "log": _log_ticks}.get(
        axis.kind, _number_ticks
    )
    ticks = find(axis, low, high, (high - low) / max(most, 2))
    return ticks if len(ticks) > 1 else find(axis, low, high, (high - low) / 6)  # one is no scale


def _number_ticks(axis: Axis, low: float, high: float, least: float) -> dict[float, str]:
    step = round_step(least, axis)
    largest, power = max(abs(low), abs(high)), math.floor(math.log10(float(step)))
    form = f"{',' * (largest >= 10_000)}.{max(-power, 0)}f"
    if largest >= 1e9 or largest < 1e-4:
        form = f".{max(math.floor(math.log10(largest)) - power, 0) + 1}g"
    return {x: format(x, form) for x in step.multiples(low, high)}


def _log_ticks(axis: Axis, low: float, high: float, least: float) -> dict[float, str]:
    if high - low < 0.7:  # too little for two of 1, 2 and 5
        low, high, share = 10**low, 10**high, least / (high - low)
        ticks = _number_ticks(axis, low, high, share * (high - low))
        return {math.log10(x): text for x, text in ticks.items()}
    powers = round_step(least, Axis("", "whole")).multiples(low - 1, high)
    values = (float(f"{n}e{k:.0f}") for k in powers for n in ((1, 2, 5) if least < 0.4 else (1,)))
    return {math.log10(x): f"{x:,g}" for x in values if x and low <= math.log10(x) <= high}


def moment_at(axis: Axis, position: float) -> dt.datetime:
    """A position on a time axis, on the clocks of its zone."""
    utc = dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(seconds=position)
    return utc.astimezone(time_zone(axis.zone) if axis.zone else dt.UTC)


def _time_ticks(axis: Axis, low: float, high: float, least: float) -> dict[float, str]:
    first, last = moment_at(axis, low), moment_at(axis, high)
    if least > _CLOCK_STEPS[-1]:
        months = next((n for n in (1, 2, 3, 6) if n * YEAR / 12 >= least), 0)
        months = months or 12 * int(float(round_step(least / YEAR, Axis("", "whole"))))
        counts = range(12 * first.year, 12 * last.year + 12)
        walls = [dt.datetime(n // 12, n % 12 + 1, 1) for n in counts if n % months == 0]
        shown = slice(4 if months >= 12 else 7)
    else:
        step = round_step(least, axis)
        start = (first.replace(tzinfo=None) - _MONDAY).total_seconds()
        slack = 3600 * (first.utcoffset() != last.utcoffset())
        seconds = step.multiples(start - slack, start + high - low + slack)
        walls = [_MONDAY + dt.timedelta(seconds=x) for x in seconds]
        ends = ((DAY, 10), (60, 16), (1, 19), (1e-3, 23), (0, 26))
        end = next(end for size, end in ends if float(step) >= size)
        shown = slice(11 * (end > 10), end)
    ticks = {}
    for wall in walls:
        # An hour that the clocks repeat has two positions, and one that they skip has none.
        for fold in (0, 1) if shown.start else (0,):
            position = wall.replace(tzinfo=first.tzinfo, fold=fold).timestamp()
            if low <= position <= high:
                text = moment_at(axis, position).isoformat(" ", "microseconds")
                is_new_day = axis.kind == "time" and text[11:26] == "00:00:00.000000"
                ticks[position] = text[:10] if shown.start and is_new_day else text[shown]
    return dict(sorted(ticks.items()))
