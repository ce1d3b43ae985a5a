import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tabular as tb
from tests.tensors.checks import assert_same, strided

SHAPE = (3, 4, 5)
MASK = np.arange(12).reshape(3, 4) % 3 == 0
ADVANCED = [
    [2, 0, -1],
    ([0, 1], [1, 3]),
    (slice(None), [[0], [1]], [2, 3, 4]),
    ([0, 1], slice(1, 3), [2, 4]),
    (0, slice(None), [2, 4]),
    (slice(None), 1, [2, 4]),
    (..., [0, 0]),
    (None, [1, 2], None, [0, 3]),
    (slice(None), [0, 1], ..., [1, 2]),
    MASK,
    (MASK, slice(None, None, -2)),
    (slice(None), MASK[0], 1),
    (..., np.array([True, False, True, False, False])),
    np.uint8([2, 1]),
    np.array(1),
    [],
    True,
    (0, False),
]


def counting(shape=SHAPE):
    return np.arange(np.prod(shape), dtype=float).reshape(shape)


@given(arrays.basic_indices(SHAPE, allow_newaxis=True))
def test_basic_indices_give_numpys_view(key):
    array = counting()
    view = tb.from_numpy(array)[key]
    assert_same(view, array[key])
    assert not view.size or np.shares_memory(view.numpy(), array)


@pytest.mark.parametrize("key", ADVANCED, ids=range(len(ADVANCED)))
def test_masks_and_integer_arrays_read_and_write_as_in_numpy(key):
    array, x = counting(), tb.tensor(counting())
    assert_same(x[key], array[key])
    x[key] = array[key] = -counting(array[key].shape)
    assert_same(x, array)


@given(st.data(), arrays.array_shapes(max_dims=4, max_side=4))
def test_a_reshape_is_a_view_whenever_numpys_is(data, shape):
    array = data.draw(strided(shape))
    factors = data.draw(st.permutations([f for n in shape for f in ([2, 2] if n == 4 else [n])]))
    cut = data.draw(st.integers(0, len(factors)))
    target = (int(np.prod(factors[:cut])), *factors[cut:])
    if np.shares_memory(array.reshape(target), array):
        assert_same(tb.reshape(array, target, copy=False), array.reshape(target))
    else:
        with pytest.raises(tb.SchemaError, match="no view"):
            tb.reshape(array, target, copy=False)


def test_writes_through_views_change_the_base():
    array, x = counting((4, 3)), tb.tensor(counting((4, 3)))
    for each in (array, x):
        each[1:3] += 1
        each.T[0] = [9, 8, 7, 6]
        each.reshape(-1)[::5] *= 2
        each[each > 11] -= 100
        each[0, 0] = 2
    assert_same(x, array)


@settings(max_examples=40)
@given(st.integers(0, 20), st.integers(0, 20), st.sampled_from([1, -1]), st.booleans())
def test_an_overlapping_assignment_gives_numpys_answer(to, start, step, adds):
    array, x = counting((60,)), tb.tensor(counting((60,)))
    for each in (array, x):
        if adds:
            each[to : to + 40] += each[start : start + 40][::step]
        else:
            each[to : to + 40] = each[start : start + 40][::step]
    assert_same(x, array)


def test_overlap_is_seen_through_transposes_borrowed_arrays_and_indices():
    array = counting((20, 20))
    expected = array + array.T
    x = tb.from_numpy(array)
    x += array.T
    assert_same(x, expected)
    order = tb.tensor([2, 0, 1])
    order[order] = order
    assert order.tolist() == [0, 1, 2]


@pytest.mark.parametrize("key", [3, -4, (0, 4), [0, 3], ([0], [-5]), np.uint64([2**64 - 1])])
def test_an_index_out_of_range_raises_and_writes_nothing(key):
    x = tb.tensor(counting())
    with pytest.raises(tb.ComputeError, match=r"index -?\d+ is out of range for axis \d, .* size"):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 0
    assert_same(x, counting())


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((0, 0, 0, 0), r"4 axes .* \(3, 4, 5\)"),
        (MASK.T, r"\(4, 3\) .* \(3, 4\)"),
        (([0, 1], [0, 1, 2]), r"\(2,\) and \(3,\)"),
        (1.0, "not 1.0"),
        ([1.0], "not float64"),
        (slice(None, None, 0), "step"),
        ((..., ...), "one ellipsis"),
    ],
)
def test_a_malformed_index_is_explained(key, message):
    with pytest.raises(tb.SchemaError, match=message):
        tb.tensor(counting())[key]


def test_an_assignment_never_changes_a_value_silently():
    x = tb.zeros(3, tb.int8)
    x[0] = 2.0
    for bad in (2.5, 300, [1, 2, 300]):
        with pytest.raises(tb.ComputeError):
            x[:] = bad
    with pytest.raises(tb.ComputeError, match="does not fit in int8"):
        x += tb.tensor([1, 1, 300])
    with pytest.raises(tb.SchemaError, match="float64, which a tensor of int8"):
        x /= 2
    with pytest.raises(tb.SchemaError, match=r"\(2,\) .* \(3,\)"):
        x[:] = [1, 2]
    with pytest.raises(tb.SchemaError, match=r"\(2, 3\) .* \(3,\)"):
        x += tb.zeros((2, 3), tb.int8)
    assert x.tolist() == [2, 0, 0]


def test_broadcasts_and_complex_parts_are_read_only():
    for view in (tb.broadcast_to(tb.zeros(2), (3, 2)), tb.tensor([1j]).real):
        with pytest.raises(tb.ComputeError, match="read-only"):
            view[0] = 1


ARRANGEMENTS = [
    lambda xp, x: xp.concat([x, x[:, :1]], axis=1),
    lambda xp, x: xp.concat([x, x[0]], axis=None),
    lambda xp, x: xp.stack([x, -x], axis=-1),
    lambda xp, x: xp.split(x, 2, axis=1)[1],
    lambda xp, x: xp.split(x, [1, 4], axis=2)[1],
    lambda xp, x: xp.unstack(x, axis=1)[2],
    lambda xp, x: xp.roll(x, 7),
    lambda xp, x: xp.roll(x, (1, -2), (0, 2)),
    lambda xp, x: xp.flip(x, (0, 2)),
    lambda xp, x: xp.tile(x[0], (2, 1, 3)),
    lambda xp, x: xp.repeat(x, 2, axis=1),
    lambda xp, x: xp.repeat(x, [1, 0, 2], axis=0),
    lambda xp, x: xp.delete(x, [0, -1], axis=2),
    lambda xp, x: xp.delete(x, slice(None, None, 7)),
    lambda xp, x: xp.insert(x, 1, 9, axis=1),
    lambda xp, x: xp.insert(x[0], 2, [1, 2, 3, 4], axis=1),
    lambda xp, x: xp.insert(x[0], [2], [[1, 2]], axis=1),
    lambda xp, x: xp.insert(x, [60, 0, 0, -1], [1, 2, 3, 4]),
    lambda xp, x: xp.pad(x, 1, constant_values=-1),
    lambda xp, x: xp.pad(x[0], [(0, 2), (1, 0)], "edge"),
    *(lambda xp, x, m=m: xp.pad(x[0, 0], (11, 7), m) for m in ("reflect", "symmetric", "wrap")),
    lambda xp, x: xp.moveaxis(x, (0, 1), (2, 0)),
    lambda xp, x: xp.squeeze(xp.expand_dims(x, (0, -1)), 0),
    lambda xp, x: xp.take(x, [[1], [3]], axis=1),
    lambda xp, x: xp.take_along_axis(x, xp.argsort(-x, axis=1), axis=1),
    lambda xp, x: xp.stack(xp.nonzero(x > 50)),
    lambda xp, x: xp.diff(x * x, 2, axis=1),
    lambda xp, x: x.transpose().ravel(),
    lambda xp, x: x.transpose(1, 0, 2).transpose((0, 2, 1)).flatten(),
    lambda xp, x: x[:1, :, :1].squeeze(),
    lambda xp, x: x.cumsum(),
    lambda xp, x: x.cumsum(1).clip(5, 90).conj(),
    lambda xp, x: (x / 8).round(1),
]


@pytest.mark.parametrize("arrange", ARRANGEMENTS, ids=range(len(ARRANGEMENTS)))
def test_arrangements_match_numpy(arrange):
    assert_same(arrange(tb, tb.tensor(counting())), arrange(np, counting()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tb.concat([x, x[:, :1]]), r"\(3, 4, 5\) and \(3, 1, 5\)"),
        (lambda x: tb.stack([x, x[0]]), r"\(3, 4, 5\) and \(4, 5\)"),
        (lambda x: x.reshape(7, -1), r"\(3, 4, 5\) .* \(7, -1\)"),
        (lambda x: x.sum(3), r"axis 3 .* \(3, 4, 5\)"),
        (lambda x: x.sum((0, -3)), "twice"),
        (lambda x: tb.split(x, 2), "2 equal parts"),
        (lambda x: tb.pad(x, 1, "reflct"), "did you mean 'reflect'"),
        (lambda x: tb.delete(x, 3, axis=0), "index 3 .* size 3"),
        (lambda x: x @ x, r"\(3, 4, 5\) and \(3, 4, 5\)"),
    ],
)
def test_a_shape_mistake_shows_both_sides(call, message):
    with pytest.raises(tb.TabularError, match=message):
        call(tb.tensor(counting()))


def test_ravel_is_a_view_and_flatten_a_copy():
    x = tb.zeros((2, 2))
    x.ravel()[0], x.flatten()[1] = 1, 2
    assert x.tolist() == [[1, 0], [0, 0]]


def test_padding_is_not_truncated():
    assert tb.pad([7], 1, constant_values=2.0).tolist() == [2, 7, 2]
    with pytest.raises(tb.ComputeError, match=r"int64 cannot hold the padding 0\.5"):
        tb.pad([7], 1, constant_values=0.5)
