"""Sliding-window aggregation by the two-stacks method, for frames that mostly move forward.

One loop adds the rows, merges the states and finishes them, so only a frame's worth is ever held.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tabular.column import Batch, Column
from tabular.column.take import span_holding
from tabular.devices.cpu import empty, zeros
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
    batch: Batch, reduces: Sequence[Reduce], pieces: Sequence[Frames], least: int
) -> list[Column]:
    """Each aggregate of each frame, which is null if its pieces have under `least` values."""
    return reduce_with(
        batch, reduces, partial(_slide_states, pieces, least), partial(reduce_frames, pieces)
    )


def _slide_states(
    pieces: Sequence[Frames], least: int, batch: Batch, reduces: Sequence[Reduce]
) -> list[Column]:
    terms = [child for reduce in reduces for child in reduce.children]
    leaves = leaves_of(terms)
    inputs, pattern = kernel_inputs(evaluate(leaves, batch))
    lowering = Lowering(leaves, pattern)
    layout = StateLayout(reduces, lambda term: lowering(term).valid is not None)
    add, literals = write_row_update(lowering, layout)
    results = layout.results(length := pieces[0].length)
    loop = _sliding_loop(add, layout.words, layout.merges, tuple(x.finisher for x in results))
    outputs = tuple(result.outputs for result in results)
    held = zeros(length * layout.words, np.uint64) if len(pieces) > 1 else None

    def slide(frames: Frames, path: tuple[int, int], is_last: bool, share: tuple[int, int]) -> None:
        room = 0 if frames.grows else (frames.widest + 1) * layout.words
        older = empty(room, np.uint64) if room else None
        loop(*share, frames.bounds, *path, inputs, literals, older, held, is_last, least, outputs)

    try:
        for piece in pieces:
            # Frames that all reach their partition's end only grow, if taken from the last.
            walk, path = (piece.mirrored(), (length - 1, -1)) if piece.shrinks else (piece, (0, 1))
            parallel_map(partial(slide, walk, path, piece is pieces[-1]), walk.shares())
    except KernelFault as fault:
        # The fused loop does not say who failed, so each suspect runs by itself.
        evaluate(terms, batch)
        for reduce in reduces[:-1]:
            _slide_states(pieces, least, batch, [reduce])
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
        held: Array | None,
        is_last: bool,
        least: int,
        outputs: Any,
    ) -> None:
        """A window is a suffix of older rows merged with the newer ones: nothing is subtracted.

        `older` has the state of the last 0, 1, 2... rows before `middle`, and `newer` that of the
        rows from `middle` up to `end`. Frames that only grow, or lie apart, need no `older`.
        `held` has each frame's state from its earlier pieces.
        """
        newer, window = local_array(words, u64), local_array(words, u64)
        _clear(newer, words)
        oldest = middle = end = -1
        place, partition = start, span_holding(bounds.starts, start)
        while place < stop:
            while place >= bounds.starts[partition + 1]:
                partition += 1
            first, last = bounds.starts[partition], bounds.starts[partition + 1]
            low, high = frame_at(bounds, place, first, last)
            if low > middle or (bounds.low is not None and (low < oldest or high < end)):
                oldest = low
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
            if older is None and bounds.low is not None:  # a loop of its own can be vectorised
                for row in range(end, high):
                    add(newer, row, inputs, literals)
                end = high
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
                if held is not None:
                    merge_states(window, 0, held, row * words, merges)
                    if not is_last:
                        for word in range(words):
                            held[row * words + word] = window[word]
                        continue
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
