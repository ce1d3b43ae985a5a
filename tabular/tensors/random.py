"""Random tensors. NumPy's generator draws them on the host, in one stream.

So a seed gives the same numbers on any device and any number of threads. Without one, each call
gives new numbers. The shape comes first and the rest go by name, so that a call in NumPy's order,
such as `normal(0, 1, 5)`, is an error.

>>> import tabular as tb
>>> weights = tb.random.normal((2, 3), std=0.1, seed=0, dtype=tb.float32)
>>> bool((weights == tb.random.normal((2, 3), std=0.1, seed=0, dtype=tb.float32)).all())
True
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType, as_dtype
from tabular.errors import ComputeError, LimitError, SchemaError
from tabular.tensors.conversion import DeviceLike, asarray, chosen_device
from tabular.tensors.creation import fitted_number
from tabular.tensors.from_host import as_tensor
from tabular.tensors.indexing import take
from tabular.tensors.layout import ShapeLike, as_axis, as_integer, as_shape
from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike, adopt
from tabular.tensors.tracing import state


@contextmanager
def _generator(name: str, seed: int | None) -> Iterator[np.random.Generator]:
    if seed is None and state.trace is not None:
        raise ComputeError(
            f"random.{name} would draw once, while its function is traced, and give those numbers "
            "at every call; draw outside the function and pass the tensor in"
        )
    if seed is not None and as_integer(seed, "seed") < 0:
        raise SchemaError(f"a seed cannot be negative, as {seed} is")
    try:
        yield np.random.default_rng(None if seed is None else int(seed))
    except (ValueError, TypeError, OverflowError) as error:
        raise SchemaError(f"random.{name}: {error}") from None
    except MemoryError as error:
        raise LimitError(f"out of memory in random.{name}: {error}") from None


def _float_dtype(name: str, dtype: DTypeLike | None) -> DType:
    if not (kind := as_dtype(dtype or dtypes.float64)).is_float:
        raise SchemaError(f"random.{name} gives floats, not {kind}; see random.integers")
    return kind


def normal(
    shape: ShapeLike = (),
    *,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Numbers from the normal distribution, float64 by default."""
    kind = _float_dtype("normal", dtype)
    with _generator("normal", seed) as generator:
        if not (isfinite(mean) and isfinite(std) and std >= 0):
            raise ValueError(f"mean must be finite and std finite and not negative: {mean}, {std}")
        drawn = generator.normal(mean, std, as_shape(shape))
    return asarray(adopt(drawn), kind, device=chosen_device(device))


def uniform(
    shape: ShapeLike = (),
    *,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Numbers spread evenly from `low` up to but not including `high`, float64 by default."""
    kind = _float_dtype("uniform", dtype)
    with _generator("uniform", seed) as generator:
        bounds = np.array([fitted_number(x, kind)[0] for x in (low, high)], kind.numpy)
        if not bounds[0] < bounds[1]:
            raise ValueError(f"there is no {kind} from {low} up to {high}")
        drawn = generator.uniform(low, high, as_shape(shape))
        # Rounding to the dtype would otherwise reach `high`.
        np.minimum(drawn, float(np.nextafter(bounds[1], bounds[0])), out=drawn)
    return asarray(adopt(drawn), kind, device=chosen_device(device))


def integers(
    shape: ShapeLike = (),
    *,
    low: int = 0,
    high: int,
    seed: int | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Integers from `low` up to but not including `high`, int64 by default.

    >>> import tabular as tb
    >>> dice = tb.random.integers(1000, low=1, high=7, seed=0)
    >>> int(dice.min()), int(dice.max())
    (1, 6)
    """
    kind = as_dtype(dtype or dtypes.int64)
    if not (kind.is_integer or kind.is_bool):
        raise SchemaError(f"random.integers gives integers, not {kind}; see random.uniform")
    low, high = (as_integer(x, "a bound") for x in (low, high))
    with _generator("integers", seed) as generator:
        drawn = generator.integers(low, high, as_shape(shape), kind.numpy)
    return adopt(drawn).to(chosen_device(device))


def permutation(
    x: int | TensorLike, /, axis: int = 0, *, seed: int | None = None, device: DeviceLike = None
) -> Tensor:
    """A copy of a tensor shuffled along an axis, or the integers below `x` in a random order."""
    source, count = _population(x, axis)
    with _generator("permutation", seed) as generator:
        return _pick(source, generator.permutation(count), axis, device)


def choice(
    x: int | TensorLike,
    /,
    shape: ShapeLike = (),
    *,
    replace: bool = True,
    p: TensorLike | None = None,
    axis: int = 0,
    seed: int | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """A sample of a tensor along an axis, or of the integers below `x`.

    `p` gives the probability of each, and adds up to 1.
    """
    source, count = _population(x, axis)
    chances = None if p is None else as_tensor(p).numpy()
    with _generator("choice", seed) as generator:
        drawn = generator.choice(count, as_shape(shape), replace, chances)
    return _pick(source, drawn, axis, device)


def _population(x: int | TensorLike, axis: int) -> tuple[Tensor | None, int]:
    if isinstance(x, int | np.integer):
        return None, as_shape(int(x))[0]
    source = as_tensor(x)
    return source, source.shape[as_axis(axis, source.shape)]


def _pick(source: Tensor | None, drawn: np.ndarray, axis: int, device: DeviceLike) -> Tensor:
    home = chosen_device(device or (None if source is None else source.device))
    rows = adopt(np.asarray(drawn, np.int64)).to(home)
    return rows if source is None else take(source.to(home), rows, axis)
