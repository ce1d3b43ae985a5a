"""The differences between two files of tensors, tensor by tensor."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabular.cli.comparing.cells import gaps, widened
from tabular.cli.comparing.quantised import Dequantised
from tabular.cli.comparing.tables import Side, compare_rows
from tabular.cli.layout import show_grid
from tabular.cli.terminal import counted, show
from tabular.column import Batch
from tabular.devices.pool import parallel_map
from tabular.formats.protocol import ReadOptions, Request
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened
from tabular.formats.tensor_files import Tensors
from tabular.frame.cell_text import escaped, readable
from tabular.frame.eager import Frame
from tabular.jit import Array
from tabular.progress import Progress
from tabular.tensors.tensor import Tensor

_SHARE = 1 << 18


class Checkpoint:
    """The tensors of some files, and what else they hold: text, records, or a graph."""

    def __init__(
        self, name: str, opened: Sequence[Opened], options: ReadOptions, dequantize: bool
    ) -> None:
        self.name, self._opened, self._options = name, opened, options
        stored = Tensors(opened, options, dequantize=dequantize)
        self.tensors: Mapping[str, Tensor] = stored
        self.other_arrays = stored.left_out
        self.graph = self.table("nodes") if opened[0].format.name == "onnx" else None
        self.summary = counted(len(stored), "tensor")
        if dequantize:
            graph = self.graph or Batch({})
            self.tensors = floats = Dequantised(stored, Frame._of(graph, graph.schema).to_dicts())
            made = f", {len(floats.recipes):,} dequantized" * (self.graph is not None)
            self.summary = counted(len(floats), "tensor") + made

    def table(self, key: str) -> Batch:
        return Dataset(self._opened, replace(self._options, key=key)).read(Request())[1]


class Errors(NamedTuple):
    """How far B is from A. `relative` is the norm of the difference over that of A."""

    changed: int
    largest: float
    rms: float
    relative: float
    cosine: float


def errors_of(a: Array, b: Array, tolerance: float) -> Errors:
    """A NaN or an infinity that both have is left out. Any other leaves no cosine."""
    a, b = a.reshape(-1), b.reshape(-1)

    def measure(start: int) -> list[float]:
        x, y = a[start : start + _SHARE], b[start : start + _SHARE]
        distances = gaps(x, y)
        with np.errstate(all="ignore"):
            x, y = widened(x), widened(y)
            if not (finite := np.isfinite(x) & np.isfinite(y)).all():
                kept = finite | (distances != 0)
                x, y = x[kept], y[kept]
            (_, error), (x, x_norm), (y, y_norm) = map(_normalise, (distances, x, y))
            cosine = (x.conj() * y).real.sum()
        return [distances.max(), int((distances > tolerance).sum()), error, x_norm, y_norm, cosine]

    parts = np.array(parallel_map(measure, range(0, len(a), _SHARE)) or [[0.0] * 6])
    largest, changed, errors, a_norms, b_norms, cosines = parts.T
    with np.errstate(all="ignore"):
        (_, error), (a_shares, a_norm), (b_shares, b_norm) = map(
            _normalise, (errors, a_norms, b_norms)
        )
        relative = error if error in (0, math.inf) else np.float64(error) / a_norm
        cosine = (a_shares * b_shares * cosines).sum() if a_norm and b_norm else math.nan
    rms = error / math.sqrt(max(len(a), 1))
    return Errors(int(changed.sum()), largest.max(), rms, relative, cosine)


def _normalise(values: Array) -> tuple[Array, float]:
    """The values over their norm, and that norm. Scaling first keeps the squares in range."""
    if not (largest := float(np.abs(values).max(initial=0))):
        return values, 0.0
    scaled = values / largest
    norm = math.sqrt((scaled.conj() * scaled).real.sum())
    return scaled / norm, largest * norm if largest < math.inf else largest


def show_differences(a: Checkpoint, b: Checkpoint, tolerance: float, most: int | None) -> bool:
    """Print the differences, the largest relative error first. Return whether there are any."""
    for letter, model in zip("AB", (a, b), strict=True):
        show(f"{letter}: {escaped(model.name)}: {model.summary}")
    names_a, names_b = ([*x.tensors, *x.other_arrays] for x in (a, b))
    in_a, in_b = set(names_a), set(names_b)
    shared = [name for name in names_a if name in in_b]
    changed, mismatched = _compare(a, b, shared, tolerance)
    if changed:
        show()
        _show_errors(changed, most)
    only_a = [readable(name) for name in names_a if name not in in_b]
    only_b = [readable(name) for name in names_b if name not in in_a]
    _show_list(
        "Other types, shapes or contents",
        [f"{readable(k)}: {x}" for k, x in mismatched.items()],
        most,
    )
    _show_list("Only in A", only_a, most)
    _show_list("Only in B", only_b, most)
    differ = len(changed.keys() | mismatched.keys())
    graphs_differ = (
        a.graph is not None and b.graph is not None and _tables_differ(a.graph, b.graph, 0)
    )
    if differ or only_a or only_b or graphs_differ:
        show(
            f"\nTensors: {len(shared) - differ:,} the same, {differ:,} changed, "
            f"{len(only_a):,} only in A, {len(only_b):,} only in B."
        )
    if graphs_differ:
        sizes = f"{len(a.graph or ()):,} and {len(b.graph or ()):,} nodes"
        show(f"The graphs differ ({sizes}); compare them with --key nodes --on name.")
    return bool(differ or only_a or only_b or graphs_differ)


def _compare(
    a: Checkpoint, b: Checkpoint, names: Sequence[str], tolerance: float
) -> tuple[dict[str, Errors], dict[str, str]]:
    changed, mismatched = {}, {}
    with Progress("Comparing", len(names), "tensors") as work:
        for name in names:
            if name in a.tensors and name in b.tensors:
                x, y = a.tensors[name], b.tensors[name]
                # A weight that was dequantized has whatever type we gave it.
                is_made = any(name in getattr(m.tensors, "recipes", ()) for m in (a, b))
                if x.shape != y.shape or (x.dtype != y.dtype and not is_made):
                    mismatched[name] = f"{_signature(x)} in A, {_signature(y)} in B"
                if x.shape == y.shape and (errors := errors_of(x.numpy(), y.numpy(), tolerance))[0]:
                    changed[name] = errors
            elif _tables_differ(a.table(name), b.table(name), tolerance):
                mismatched[name] = "differs; compare it with --key"
            work.advance()
    return changed, mismatched


def _tables_differ(a: Batch, b: Batch, tolerance: float) -> bool:
    return a.schema != b.schema or bool(compare_rows(Side("", a), Side("", b), (), tolerance))


def _signature(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def _show_errors(changed: Mapping[str, Errors], most: int | None) -> None:
    worst = sorted(changed, key=lambda name: -np.nan_to_num(changed[name].relative, nan=math.inf))
    lines = [["tensor", "changed", "max error", "rms error", "relative", "cosine"]]
    for name in worst[:most]:
        count, *sizes, cosine = changed[name]
        # A tensor of zeros has no direction, which is no fault; a NaN among the weights is one.
        angle = "" if math.isnan(cosine) and math.isfinite(sizes[0]) else f"{cosine:.6f}"
        lines.append([readable(name), f"{count:,}", *(f"{size:.3g}" for size in sizes), angle])
    show_grid(lines, numbers=range(1, 6))
    _show_rest(len(worst), most)


def _show_list(title: str, lines: Sequence[str], most: int | None) -> None:
    if lines:
        show(f"\n{title}:", "bold")
        for line in lines[:most]:
            show(f"  {line}")
        _show_rest(len(lines), most)


def _show_rest(count: int, most: int | None) -> None:
    if most is not None and count > most:
        show(f"… and {count - most:,} more; --max-rows shows them", "dim")
