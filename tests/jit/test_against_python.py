"""Compiled kernels give what their source gives when it runs as plain Python."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays, from_dtype

from tabular import jit
from tabular.jit import (
    Const,
    f32,
    f64,
    i64,
    i128,
    kernel,
    kernel_from_source,
    language as lang,
    u8,
    u32,
    u64,
    u128,
)

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype("float32"), np.dtype("float64")]
SQUARES = np.arange(16) ** 2


def numbers(dtype):
    return from_dtype(np.dtype(dtype)).map(np.dtype(dtype).type)


def agree(function, *arguments):
    """Both runs return the same and leave the same in their arrays."""
    copies = [[x.copy() if isinstance(x, np.ndarray) else x for x in arguments] for _ in range(2)]
    compiled, plain = function(*copies[0]), function.as_python(*copies[1])
    as_items = (x if isinstance(x, tuple) else (x,) for x in (compiled, plain))
    for ours, theirs in zip(*as_items, strict=True):
        np.testing.assert_equal(ours, theirs.item() if isinstance(theirs, np.generic) else theirs)
    np.testing.assert_equal(*copies)


@kernel
def integer_operators(a, b):
    bits = a & b, a | b, a ^ b, ~a, a << b, a >> b
    counts = lang.count_ones(a), lang.leading_zeros(a), lang.trailing_zeros(a), lang.swap_bytes(a)
    return a + b, a - b, a * b, a // b, a % b, -a, abs(a), min(a, b), a < b, *bits, *counts


@kernel
def float_operators(a, b):
    rounded = lang.floor(a), lang.ceil(a), lang.trunc(a), lang.rint(a)
    others = lang.sqrt(a), lang.copysign(a, b), min(a, b), max(a, b)
    return a + b, a - b, a * b, a / b, -a, abs(a), a < b, a == b, a != b, *rounded, *others


@kernel
def conversions(x):
    narrow = jit.i8(x), u8(x), jit.i16(x), jit.u16(x), jit.i32(x), u32(x)
    return *narrow, i64(x), u64(x), f32(x), f64(x), jit.boolean(x)


@kernel
def comparisons(a, b):
    return a < b, a <= b, a == b, a != b, a >= b, a > b, a > -1, b < 300, 0 <= a < b


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@given(st.data())
def test_integer_operators(dtype, data):
    second = numbers(dtype) | st.integers(0, 70).map(dtype.type)
    agree(integer_operators, data.draw(numbers(dtype)), data.draw(second))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@given(st.data())
def test_float_operators(dtype, data):
    agree(float_operators, data.draw(numbers(dtype)), data.draw(numbers(dtype)))


@given(st.one_of([numbers(dtype) for dtype in (*INTEGERS, *FLOATS, "bool")]))
def test_conversions_wrap_and_saturate(x):
    with np.errstate(over="ignore"):
        agree(conversions, x)


def test_optimised_code_keeps_sign_and_zero_extension_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("TABULAR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit.drafts, "ENABLED", False)

    @kernel
    def widened(x):
        return jit.i8(x), u8(x), jit.i16(x), jit.u16(x), jit.i32(x), u32(x), i64(x), u64(x)

    assert widened(np.int16(-1)) == (-1, 2**8 - 1, -1, 2**16 - 1, -1, 2**32 - 1, -1, 2**64 - 1)


@pytest.mark.parametrize("pair", ["int64 uint64", "uint64 int8", "uint8 int8", "int32 float32"])
@given(st.data())
def test_comparisons_across_types(pair, data):
    agree(comparisons, *(data.draw(numbers(dtype)) for dtype in pair.split()))


def test_division_never_traps():
    least = np.int64(-(2**63))
    assert integer_operators(least, np.int64(-1))[3:5] == (least, 0)
    assert integer_operators(least, np.int64(0))[3:5] == (0, 0)


@kernel
def wide(a, b, shift):
    product = u128(a) * u128(b)
    signed = -i128(i64(a)) * i128(i64(b)) + 5 >> shift
    return u64(product), u64(product >> 64), i64(signed), i64(signed >> 64), signed < 0


@given(numbers("uint64"), numbers("uint64"), st.integers(0, 127))
def test_128_bit_integers(a, b, shift):
    agree(wide, a, b, shift)


@kernel
def first_gap(values, limit):
    for i in range(len(values) - 1, 0, -1):
        if abs(i64(values[i]) - values[i - 1]) > limit:
            return i, True
    return -1, False


@kernel
def control_flow(values, out, limit):
    total, written, state = i64(0), 0, 0
    for i in range(0, len(values), 2):
        if values[i] < 0:
            continue
        steps, x = 0, i64(values[i])
        while True:
            if x <= 1 or steps > limit:
                break
            x = x // 2 if x % 2 == 0 else 3 * x + 1
            steps += 1
        if steps in (0, 3, 5):
            state += 1
        elif not steps % 2 and written < len(out):
            out[written] += SQUARES[steps & 15]
            written += 1
        else:
            total += steps
    return total, written, state, *first_gap(values[1:] if len(values) else values, limit)


@given(
    arrays("int16", st.integers(0, 30)),
    arrays("int64", 4, elements=st.integers(0, 9)),
    st.integers(0, 200),
)
def test_control_flow(values, out, limit):
    agree(control_flow, values, out, limit)


class Pair(NamedTuple):
    front: np.ndarray
    back: np.ndarray


@kernel
def tuples(pair, columns, valid, rounds, doubled: Const[bool] = True):
    for _ in range(rounds):
        for i in lang.grid(len(pair.front)):
            pair.back[i] = pair.front[i] * (2 if doubled else 3)
        pair = Pair(front=pair.back, back=pair.front)
    total = 0.0
    for k, column in enumerate(columns):
        if valid is not None and not valid[k]:
            continue
        total += column[0]
    return total, pair.front[0], len(columns)


@given(st.integers(0, 5), st.none() | arrays(bool, 3))
def test_tuples_unroll_and_constants_prune(rounds, valid):
    columns = np.array([1], "int8"), np.array([2.5], "float32"), np.array([True])
    results = []
    for run in (tuples, tuples.as_python):
        pair = Pair(np.arange(1, 40), np.zeros(39, "int64"))
        results.append((run(pair, columns, valid, rounds, doubled=False), pair))
    np.testing.assert_equal(*results)


@kernel
def memory(data, counters, at):
    block = lang.load_vector(data, at, 32)
    mask = lang.bitmask((block - 48 < 10) | (block == ord(",")))
    lang.store(data, 1, lang.select(block > 127, lang.splat(u8(63), 32), block))
    lang.copy(data, 40, data, 38, 9)
    scratch = lang.local_array(2, u32)
    scratch[1] = lang.crc32c(u32(7), lang.load(data, at, u64))
    lang.atomic_add(counters, 0, at)
    lang.atomic_max(counters, 1, at)
    lang.atomic_min(counters, 2, at)
    swapped = lang.compare_and_swap(counters, 3, 0, at)
    words = lang.view(data, u32)
    return (
        mask,
        lang.lane_sum(u32(block)),
        lang.crc32c(scratch[1], data[0]),
        swapped,
        words[3],
        block[5],
        lang.permute(block, block + 3)[7],
        lang.permute(lang.load_vector(words, 0, 8), lang.load_vector(words, 8, 8))[2],
    )


@given(arrays("uint8", 64), arrays("int64", 4, elements=st.integers(0, 40)), st.integers(0, 32))
def test_vectors_memory_and_atomics(data, counters, at):
    agree(memory, data, counters, at)


LEAVES = st.sampled_from(["a", "b", "c", "i64(3)", "i64(-7)"])
FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} // {})",
    "({} % {})",
    "({} ^ {})",
    "min({}, {})",
]
FORMS += [
    "({0} if {0} > {1} else b)",
    "i64(0 < {} <= {})",
    "i64(bool({}) and not {})",
    "i64(f64({}) / 3 + {})",
]
EXPRESSIONS = st.recursive(
    LEAVES, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=8
)


@settings(max_examples=30)
@given(
    EXPRESSIONS, EXPRESSIONS, st.lists(st.tuples(*[numbers("int64")] * 3), min_size=8, max_size=8)
)
def test_random_programs(first, second, inputs):
    text = f"""def random_program(a, b, c):
    for _ in range(3):
        if {first} > c:
            a = {second}
        else:
            b, c = {first}, a
    return a, b, c
"""
    program = kernel_from_source(text, {"i64": i64, "f64": f64})
    for arguments in inputs:
        agree(program, *arguments)
