"""The functions that kernels may call, besides other kernels and a few Python built-ins.

Each body is the plain Python meaning. `intrinsics` has the compiled form under the same name.
"""

from __future__ import annotations

import ctypes
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tabular.jit.compiled import DATA_POINTER_OFFSET
from tabular.jit.scalars import Array, Scalar, ScalarType, WideInteger, scalar_type, u32, u64

_word_at = ctypes.c_size_t.from_address

# Types and loops


def type_of(value: Array | Scalar) -> ScalarType:
    """The type of a scalar or of an array's elements, known at compile time."""
    if isinstance(value, WideInteger):
        return value.type
    return scalar_type(np.asarray(value).dtype)


def grid(*bounds: int) -> range:
    """`range(stop)` or `range(start, stop)`, promising that no iteration reads another's writes.

    The CPU vectorises such a loop without checking for overlap; a GPU spreads it over its threads.
    """
    return range(*bounds)


def unroll(count: int) -> range:
    """`range(count)` written out at compile time, so that the index can pick from a tuple."""
    return range(count)


def select(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    """A choice without a branch: both sides are evaluated."""
    if np.ndim(condition):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def likely(condition: Scalar) -> bool:
    """`condition`, with a hint that it is nearly always true."""
    return bool(condition)


def unlikely(condition: Scalar) -> bool:
    """`condition`, with a hint that it is nearly always false."""
    return bool(condition)


# Memory


def local_array(length: int, kind: ScalarType) -> Array:
    """A small array on the stack, of constant length and undefined contents."""
    return np.zeros(length, kind.name)


def array_at(address: Scalar, length: Scalar, kind: ScalarType) -> Array:
    """The array at an address taken from a table. The caller keeps its memory alive."""
    memory = (ctypes.c_uint8 * (int(length) * kind.size)).from_address(int(address))
    return np.frombuffer(memoryview(memory), np.dtype(kind.name))


def address_of(array: Array) -> int:
    """Where an array starts, for `array_at`."""
    return _word_at(id(array) + DATA_POINTER_OFFSET).value  # `array.ctypes` is ten times as slow


def view(array: Array, kind: ScalarType) -> Array:
    """The same memory as elements of another type."""
    raw = array.view(np.uint8)
    return raw[: len(raw) - len(raw) % kind.size].view(kind.name)


def load(array: Array, index: Scalar, kind: ScalarType) -> Scalar:
    """The value of type `kind` whose bytes start at `array[index]`, aligned or not."""
    raw = _bytes_at(array, index, kind.size)
    if kind.bits == 128:
        return kind(int.from_bytes(raw.tobytes(), "little"))
    return raw.view(kind.name)[0]


def store(array: Array, index: Scalar, value: Scalar) -> None:
    """Write all the bytes of a scalar or vector, starting at `array[index]`, aligned or not."""
    if isinstance(value, WideInteger):
        value = np.array([u64(value), u64(value >> 64)])
    raw = np.atleast_1d(value).view(np.uint8)
    _bytes_at(array, index, len(raw))[:] = raw


def store_uncached(array: Array, index: Scalar, value: Scalar) -> None:
    """`array[index] = value` past the cache, which spares reading memory only to overwrite it.

    It pays for long runs that will not be read soon. Call `finish_stores` after the last.
    """
    array[index] = value


def finish_stores() -> None:
    """Make what `store_uncached` wrote visible to other threads."""


def copy(target: Array, target_start: Scalar, source: Array, start: Scalar, count: Scalar) -> None:
    """Copy `count` elements between arrays of one type. The two ranges may overlap."""
    size = int(count) * source.itemsize
    _bytes_at(target, target_start, size)[:] = _bytes_at(source, start, size)


def prefetch(array: Array, index: Scalar) -> None:
    """Start bringing `array[index]` into the cache. An index out of range is harmless."""


def _bytes_at(array: Array, index: Scalar, size: int) -> Array:
    start = int(index) * array.itemsize
    if not 0 <= start <= start + size <= array.nbytes:
        raise IndexError(f"{size} bytes at index {index} are outside an array of {len(array)}")
    return array.view(np.uint8)[start : start + size]


# Bound calls. These have no meaning in plain Python.


def point(register: Array, array: Array) -> None:
    """Make a register be this array, with no copy, for the calls that follow this one."""
    raise NotImplementedError("only compiled code has registers")


def call_bound(function: Scalar, arguments: Scalar, registers: Array) -> None:
    """Run the `BoundCall` with these addresses. Its report is the start of the register file."""
    raise NotImplementedError("only compiled code can make a bound call")


def call_c(function: Scalar, *words: Scalar) -> int:
    """Call the C function at an address. It takes and returns integers or addresses."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(words))
    return int(prototype(int(function))(*map(int, words)))


def clock_ticks() -> int:
    """A counter that rises steadily, in a unit that depends on the processor."""
    return time.perf_counter_ns()


# Vectors: operators, conversions, `select`, `min`, `max` and the float functions work by lane.


def load_vector(array: Array, index: Scalar, lanes: int) -> Scalar:
    """`lanes` consecutive elements as one value. Write it back with `store`."""
    return _bytes_at(array, index, lanes * array.itemsize).view(array.dtype).copy()


def splat(value: Scalar, lanes: int) -> Scalar:
    """A vector with `value` in every lane."""
    return np.full(lanes, value)


def permute(vector: Scalar, places: Scalar) -> Scalar:
    """Lane `k` is `vector[places[k] % lanes]`, of integers. The lanes are a power of two."""
    return vector[places % len(vector)]


def can_permute(kind: ScalarType, lanes: int) -> bool:
    """Whether `permute` of such a vector is one instruction, known at compile time."""
    return False


def bitmask(flags: Scalar) -> Scalar:
    """A vector of at most 64 booleans as a uint64, with lane 0 in the lowest bit."""
    return u64(sum(1 << lane for lane, flag in enumerate(flags) if flag))


def lane_sum(vector: Scalar) -> Scalar:
    """The sum of a vector's lanes, in any order."""
    return vector.sum(dtype=vector.dtype)


# Bits


def bitcast(value: Scalar, kind: ScalarType) -> Scalar:
    """The same bits as another type of the same size."""
    return np.asarray(value).view(kind.name)[()]


def count_ones(value: Scalar) -> int:
    """The number of set bits."""
    return _unsigned(value).bit_count()


def leading_zeros(value: Scalar) -> int:
    """The number of zero bits above the highest set one; the type's width for 0."""
    return type_of(value).bits - _unsigned(value).bit_length()


def trailing_zeros(value: Scalar) -> int:
    """The number of zero bits below the lowest set one; the type's width for 0."""
    bits = _unsigned(value)
    return (bits & -bits).bit_length() - 1 if bits else type_of(value).bits


def swap_bytes(value: Scalar) -> Scalar:
    """The value with its bytes in the opposite order."""
    kind = type_of(value)
    return kind(int.from_bytes(_unsigned(value).to_bytes(kind.size, "little"), "big"))


CRC32C_POLYNOMIAL = 0x82F63B78


def crc32c(crc: Scalar, word: Scalar) -> Scalar:
    """A uint32 CRC-32C state advanced over the bytes of a uint8, uint32 or uint64."""
    state = int(crc) ^ _unsigned(word)
    for _ in range(type_of(word).bits):
        state = state >> 1 ^ (CRC32C_POLYNOMIAL if state & 1 else 0)
    return u32(state)


def _unsigned(value: Scalar) -> int:
    return int(value) % (1 << type_of(value).bits)


# Floats


def sqrt(x: Scalar) -> Scalar:
    """The correctly rounded square root."""
    return np.sqrt(x)


def floor(x: Scalar) -> Scalar:
    """The nearest whole float that is not above `x`."""
    return np.floor(x)


def ceil(x: Scalar) -> Scalar:
    """The nearest whole float that is not below `x`."""
    return np.ceil(x)


def trunc(x: Scalar) -> Scalar:
    """The nearest whole float toward zero."""
    return np.trunc(x)


def rint(x: Scalar) -> Scalar:
    """The nearest whole float, with halves going to the even one."""
    return np.rint(x)


def copysign(x: Scalar, sign: Scalar) -> Scalar:
    """The size of `x` with the sign of `sign`."""
    return np.copysign(x, sign)


def fma(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    """`x * y + z`, rounded once. Plain `*` and `+` are never contracted to this."""
    from fractions import Fraction

    twice_rounded = x * y + z
    if np.ndim(twice_rounded):
        return np.array([fma(*lane) for lane in zip(*np.broadcast_arrays(x, y, z), strict=True)])
    if not math.isfinite(twice_rounded):
        return twice_rounded
    kind = type_of(twice_rounded)
    a, b, c = (Fraction(float(kind(term))) for term in (x, y, z))
    return kind(float(a * b + c)) if a * b + c else twice_rounded


def add_in_any_order(total: Scalar, term: Scalar) -> Scalar:
    """`total + term`, allowing a float sum to be reordered so that its loop vectorises."""
    return total + term


# Atomics: each returns what the element held before.

_ATOMIC = threading.Lock()


def atomic_add(array: Array, index: Scalar, value: Scalar) -> Scalar:
    """Add to an integer or float element."""
    return _update(array, index, lambda old: old + value)


def atomic_min(array: Array, index: Scalar, value: Scalar) -> Scalar:
    """Lower an integer element to `value`."""
    return _update(array, index, lambda old: min(old, value))


def atomic_max(array: Array, index: Scalar, value: Scalar) -> Scalar:
    """Raise an integer element to `value`."""
    return _update(array, index, lambda old: max(old, value))


def compare_and_swap(array: Array, index: Scalar, expected: Scalar, value: Scalar) -> Scalar:
    """Set an integer element to `value` if it holds `expected`."""
    return _update(array, index, lambda old: value if old == expected else old)


def _update(array: Array, index: Scalar, change: Callable[[Any], Any]) -> Scalar:
    with _ATOMIC:
        old = array[index]
        array[index] = change(old)
    return old
