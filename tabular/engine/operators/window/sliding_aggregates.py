"""Sliding-window aggregation by the two-stacks method, for frames that only move forward.

One loop adds the rows, merges the states and finishes them, so only a frame's worth is ever held.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tabular.column import Batch, Column
from tabular.column.take import span_holding
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.engine.operators.hash_aggregate.materialised import reduce_with
from tabular.engine.operators.hash_aggregate.state_layout import StateLayout, merge_states
from tabular.engine.operators.hash_aggregate.update_codegen import write_row_update
from tabular.engine.operators.window.moving_holistic import reduce_frames
from tabular.engine.operators.window.window_frames import FrameBounds, Frames, frame_at
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.op_lowering import Lowering, kernel_inputs, leaves_of
from tabular.errors import ComputeError
from tabular.jit import Array, Const, Kernel, KernelFault, i64, kernel, u64
from tabular.jit.language import likely, local_array, unlikely
from tabular.plan.explain import show
from tabular.plan.terms import Reduce


def reduce_windows(
    batch: Batch, reduces: Sequence[Reduce], frames: Frames, least: int
) -> list[Column]:
    """Each aggregate of each row's frame, which is null if that has under `least` values."""
    return reduce_with(
        batch, reduces, partial(_slide_states, frames, least), partial(reduce_frames, frames)
    )


def _slide_states(
    frames: Frames, least: int, batch: Batch, reduces: Sequence[Reduce]
) -> list[Column]:
    terms = [child for reduce in reduces for child in reduce.children]
    leaves = leaves_of(terms)
    inputs, pattern = kernel_inputs(evaluate(leaves, batch))
    lowering = Lowering(leaves, pattern)
    layout = StateLayout(reduces, lambda term: lowering(term).valid is not None)
    add, literals = write_row_update(lowering, layout)
    results = layout.results(len(batch))
    loop = _sliding_loop(add, layout.words, layout.merges, tuple(x.finisher for x in results))
    outputs = tuple(result.outputs for result in results)
    # Frames that all reach their partition's end only grow, if they are taken from the last.
    walk, path = (frames.mirrored(), (len(batch) - 1, -1)) if frames.shrinks else (frames, (0, 1))
    room = 0 if walk.grows else (walk.widest + 1) * layout.words

    def slide(share: tuple[int, int]) -> None:
        older = empty(room, np.uint64) if room else None
        loop(*share, walk.bounds, *path, inputs, literals, older, least, outputs)

    try:
        parallel_map(slide, walk.shares())
    except KernelFault as fault:
        # The fused loop does not say who failed, so each suspect runs by itself.
        evaluate(terms, batch)
        for reduce in reduces[:-1]:
            _slide_states(frames, least, batch, [reduce])
        raise ComputeError(f"in {show(reduces[-1])}: {fault.reason}") from None
    for result in results:
        result.look_for_nulls()
    return [result.column() for result in results]


@lru_cache(maxsize=256)
def _sliding_loop(
    add: Kernel[..., None], words: int, merges: Any, finishers: Any
) -> Kernel[..., None]:
    @kernel
    def slide(
        start: int,
        stop: int,
        bounds: FrameBounds,
        origin: int,
        direction: int,
        inputs: Any,
        literals: Any,
        older: Array | None,
        least: int,
        outputs: Any,
    ) -> None:
        """A window is a suffix of older rows merged with the newer ones: nothing is subtracted.

        `older` has the state of the last 0, 1, 2... rows before `middle`, and `newer` that of the
        rows from `middle` up to `end`. Frames that only grow need no `older`.
        """
        newer, window = local_array(words, u64), local_array(words, u64)
        _clear(newer, words)
        middle = end = -1
        place, partition = start, span_holding(bounds.starts, start)
        while place < stop:
            while place >= bounds.starts[partition + 1]:
                partition += 1
            first, last = bounds.starts[partition], bounds.starts[partition + 1]
            low, high = frame_at(bounds, place, first, last)
            if low > middle:
                _clear(newer, words)
                middle = end = low if older is None else high
                if older is not None:
                    _clear(older, words)
                    for count in range(1, high - low + 1):
                        add(newer, origin + direction * (high - count), inputs, literals)
                        for word in range(words):
                            older[count * words + word] = newer[word]
                    _clear(newer, words)
            # So many frames in a row each take in one more row, and drop one unless they grow.
            run = 1
            if bounds.low is None and high == place + bounds.ahead:
                run = min(min(stop, last) - place, last + 1 - high)
                if older is not None:
                    run = min(run, middle + 1 - low) if low == place + bounds.back else 1
            # A step adds a row, and finishes the frame that ends with it, if one does.
            is_pending = end < high
            for step in range(min(end + 1 - high, 0), run):
                if likely(is_pending):
                    add(newer, origin + direction * (high + step - 1), inputs, literals)
                is_pending = True
                if unlikely(step < 0):
                    continue
                for word in range(words):
                    window[word] = newer[word]
                if older is not None:
                    merge_states(window, 0, older, (middle - low - step) * words, merges)
                row = origin + direction * (place + step)
                for finisher, (option, out, valid, counts) in zip(finishers, outputs):  # noqa: B905
                    finish, offset, counter = finisher
                    count = i64(window[counter])
                    valid[row] = finish(window, offset, count, out, row, option) & (count >= least)
                    if counts is not None:
                        counts[row] = count
            place, end = place + run, high + run - 1

    return slide


@kernel
def _clear(state: Array, words: Const[int]) -> None:
    for word in range(words):
        state[word] = 0
