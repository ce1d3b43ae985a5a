import ml_dtypes
import numpy as np
import pytest

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.casts import fits
from tabular.ops.catalog import OPS
from tabular.ops.graph import cast
from tests.ops.accuracy import evaluate
from tests.ops.operands import applicable, arity, edge_values

NOT_NUMPYS = {"truncated_divide", "round_half_away", "sigmoid", "erf"}
NUMPY_NAMES = {"truncated_remainder": "fmod"}
EXACT = [op for op in OPS.values() if op.cost <= 2 and op.name not in NOT_NUMPYS]
SMALL_FLOATS = [dtype for dtype in dtypes.FLOATS if dtype.is_small_float]


def operands_for(dtype):
    values = edge_values(dtype)
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    return x, y, np.roll(x, 5)


@pytest.mark.parametrize(
    "name", ["bool", "int8", "int64", "uint8", "uint64", "float32", "float64", "complex128"]
)
def test_exact_ops_match_numpy(name):
    dtype = dtypes.as_dtype(name)
    arrays = operands_for(dtype)
    ops = [op for op in EXACT if applicable(op, dtype)]
    results = evaluate(lambda *nodes: [op(*nodes[: arity(op)]) for op in ops], *arrays)
    for op, found in zip(ops, results, strict=True):
        wanted, _ = op.signature(*[dtype] * arity(op))
        given = [x.astype(kind.numpy) for x, kind in zip(arrays, wanted, strict=False)]
        with np.errstate(all="ignore"):
            expected = getattr(np, NUMPY_NAMES.get(op.name, op.name))(*given)
        if dtype.is_complex:
            np.testing.assert_allclose(found, expected, rtol=1e-15, err_msg=op.name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=op.name)


@pytest.mark.parametrize("name", ["int16", "float64"])
def test_compiled_kernels_agree_with_their_source_run_as_python(name):
    dtype = dtypes.as_dtype(name)
    arrays = [x[::3].copy() for x in operands_for(dtype)]
    ops = [op for op in OPS.values() if applicable(op, dtype, unconverted=True)]
    results = evaluate(lambda *nodes: [op(*nodes[: arity(op)]) for op in ops], *arrays)
    for op, found in zip(ops, results, strict=True):
        plain = [op.scalar.as_python(*row) for row in zip(*arrays[: arity(op)], strict=True)]
        np.testing.assert_array_equal(found, plain, err_msg=op.name)


def test_sql_forms_truncate_and_round_away_from_zero():
    x, y = np.array([-7, 7, -7, 7, 5]), np.array([2, -2, -2, 2, 0])
    quotient, rounded = evaluate(
        lambda x, y: [OPS["truncated_divide"](x, y), OPS["round_half_away"](x / 2)], x, y
    )
    assert quotient.tolist() == [-3, -3, 3, 3, 0]
    assert rounded.tolist() == [-4, 4, -4, 4, 3]


def test_uint64_compares_exactly_with_int64_but_does_not_add_to_it():
    x, y = np.array([2**63, 2**53 + 1], np.uint64), np.array([-1, 2**53])
    assert evaluate(lambda x, y: [x > y], x, y)[0].tolist() == [True, True]
    with pytest.raises(SchemaError, match="uint64 and int64"):
        evaluate(lambda x, y: [x + y], x, y)


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_every_small_float_widens_and_every_midpoint_rounds_as_in_ml_dtypes(dtype):
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(evaluate(lambda x: [cast(x, dtypes.float32)], every)[0], wide)
        ordered = np.unique(wide[np.isfinite(wide)])
        middles = ordered[1:] / 2 + ordered[:-1] / 2
        x = np.concatenate([wide, middles, *(np.nextafter(middles, end) for end in (-1e9, 1e9))])
        x = np.append(x, edge_values(dtypes.float32))
        (found,) = evaluate(lambda x: [cast(x, dtype)], x)
        np.testing.assert_array_equal(found.astype(float), x.astype(dtype.numpy).astype(float))


def test_float64_is_rounded_to_a_small_float_only_once():
    just_above_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    (found,) = evaluate(lambda x: [cast(x, dtypes.bfloat16)], just_above_a_tie)
    assert found == ml_dtypes.bfloat16(1 + 2.0**-7)


@pytest.mark.parametrize("source", ["int64", "uint64", "float32", "float64"])
def test_a_cast_to_an_integer_fits_exactly_when_the_value_is_in_range(source):
    x = edge_values(dtypes.as_dtype(source))
    targets = [dtype for dtype in dtypes.INTEGERS if dtype.name != source]
    found = evaluate(lambda x: [f(x, dtype) for dtype in targets for f in (cast, fits)], x)
    for dtype, converted, fitting in zip(targets, found[::2], found[1::2], strict=True):
        limits = np.iinfo(dtype.numpy)
        expected = [np.isfinite(v) and limits.min <= int(v) <= limits.max for v in x.tolist()]
        assert fitting.tolist() == expected
        assert converted[fitting].tolist() == [int(v) for v in x[fitting].tolist()]
