from itertools import permutations

import pytest

from tabular.column.types import as_type
from tabular.errors import SchemaError
from tabular.functions.scalar.cast import check_cast
from tabular.functions.supertype import common_type


@pytest.mark.parametrize(
    "given, expected",
    [
        ("null", "null"),
        ("null | string", "string"),
        ("float8_e5m2 | float8_e5m2", "float8_e5m2"),
        ("int8 | uint8", "int16"),
        ("uint64 | int64 | float32", "float64"),
        ("decimal(5, 2) | uint64", "decimal(22, 2)"),
        ("decimal(5, 2) | float32", "float64"),
        ("decimal(38, 0) | decimal(5, 2)", "decimal(38, 2)"),
        ("decimal(50, 0) | decimal(5, 2)", "decimal(52, 2)"),
        ("date | timestamp[ms] | timestamp[s]", "timestamp[ms]"),
        ("date | timestamp[s, Asia/Tokyo]", "timestamp[s, Asia/Tokyo]"),
        ("timestamp[ns, Europe/Paris] | timestamp[s, Asia/Tokyo]", "timestamp[ns, UTC]"),
        ("duration[s] | duration[us]", "duration[us]"),
        ("list<null> | list<int8> | list<float32>", "list<float32>"),
        ("struct<a: int8, b: null> | struct<a: int16, b: date>", "struct<a: int16, b: date>"),
        ("map<int8, null> | map<int64, string>", "map<int64, string>"),
        ("int8[2, 3] | float32[2, 3]", "float32[2, 3]"),
    ],
)
def test_types_meet_in_any_order(given, expected):
    for kinds in permutations(map(as_type, given.split(" | "))):
        assert common_type(*kinds) == as_type(expected)
        check_cast(kinds[0], as_type(expected))


@pytest.mark.parametrize(
    "left, right",
    [
        ("string", "int64"),
        ("string", "binary"),
        ("uint64", "int8"),
        ("date", "time"),
        ("date", "int32"),
        ("timestamp[us]", "timestamp[us, UTC]"),
        ("list<string>", "list<int8>"),
        ("struct<a: int8>", "struct<b: int8>"),
        ("int8[2]", "int8[3]"),
    ],
)
def test_an_error_names_both(left, right):
    with pytest.raises(SchemaError) as caught:
        common_type(as_type(left), as_type(right))
    assert left in str(caught.value) and right in str(caught.value)
