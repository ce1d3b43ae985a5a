import numpy as np
import pytest

from tabular.jit import Kernel, KernelCompileError, KernelFault, f64, i128, kernel, u64
from tabular.jit.language import atomic_add, grid, load
from tests.ops.assembler import assemble


def line_of(error):
    return str(error).splitlines()[-1].strip()


@kernel
def mixes_signs(x):
    return u64(x) + x


@kernel
def calls_it(x):
    doubled = 2 * x
    return mixes_signs(doubled)


def test_a_compile_error_shows_each_inlined_line():
    with pytest.raises(
        KernelCompileError, match="no integer holds both uint64 and int64"
    ) as caught:
        calls_it(1)
    assert [place.function for place in caught.value.places] == ["mixes_signs", "calls_it"]
    assert line_of(caught.value) == "return u64(x) + x"


def has_a_list(x):
    return [x]


def changes_type(x):
    for _ in range(3):
        x = x / 2
    return x


def reads_what_may_be_unset(x):
    if x:
        y = 1
    return y


def calls_python(x):
    return print(x)


def converts_128_bits(x):
    return f64(i128(x))


def stores_a_float(x):
    np.zeros(1)[0] = x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (has_a_list, "cannot contain List"),
        (changes_type, "'x' changes type in this loop"),
        (reads_what_may_be_unset, "'y' is not set on every path"),
        (calls_python, "cannot call 'print'"),
        (converts_128_bits, "128-bit integers do not convert"),
        (stores_a_float, "cannot call 'zeros'"),
    ],
)
def test_what_is_outside_the_subset_is_refused(function, reason):
    with pytest.raises(KernelCompileError, match=reason) as caught:
        kernel(function)(1)
    assert caught.value.places[0].file == __file__


def read_word(data, at):
    return load(data, at, u64)


@pytest.mark.parametrize("at", [-1, 9, 2**62])
def test_checked_mode_names_the_access(at):
    checked = Kernel(read_word, checked=True)
    assert checked(np.zeros(16, "uint8"), 8) == 0
    with pytest.raises(KernelFault, match=f"index {at} reaches outside an array of 16") as caught:
        checked(np.zeros(16, "uint8"), at)
    assert line_of(caught.value) == "return load(data, at, u64)"


def test_an_assert_holds_without_checked_mode():
    def positive(x):
        assert x > 0, "x must be positive"

    with pytest.raises(KernelFault, match="x must be positive"):
        Kernel(positive, checked=False)(0)


def test_an_assert_reports_its_numbers():
    def ordered(x, y):
        assert x < y, ("{} is not below {}", x, y, x - y)

    with pytest.raises(KernelFault, match="5 is not below -2") as caught:
        Kernel(ordered)(5, -2)
    assert caught.value.details[:3] == (5, -2, 7)


@kernel
def swaps_then_writes(a, b):
    for _ in range(2):
        a[0] = 1
        a, b = b, a


def test_read_only_and_strided_arrays_are_refused():
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    with pytest.raises(KernelCompileError, match="read-only"):
        swaps_then_writes(np.zeros(4), frozen)
    with pytest.raises(KernelCompileError, match="contiguous"):
        swaps_then_writes(np.zeros(4), np.zeros(8)[::2])
    assert not frozen.any()


@kernel
def histogram(values, counts):
    for i in grid(len(values)):
        atomic_add(counts, values[i] % len(counts), 1)


def test_ptx_spreads_a_grid_over_threads_and_assembles(tmp_path):
    ptx = histogram.ptx("sm_75", np.zeros(1, "int32"), np.zeros(1, "int64"))
    assert "%ctaid.x" in ptx.text and "atom." in ptx.text
    assemble(ptx, tmp_path)
