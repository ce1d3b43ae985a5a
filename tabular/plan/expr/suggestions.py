"""Did-you-mean hints for names and keywords that Polars or pandas has, and we spell otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from tabular.errors import SchemaError, suggestion

F = TypeVar("F", bound=Callable[..., Any])

_NUMBERS = "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float16 Float32 Float64"

#: By the name of a class or of one of its bases: what to use, and the names that it stands for.
_NAMES: dict[str, dict[str, str]] = {
    "tabular": {
        **{f"tb.{x.lower()}": x for x in f"{_NUMBERS} Binary Date Time Null".split()},
        "tb.string": "String Utf8",
        "tb.string, which stores repeated text once": "Categorical Enum",
        "tb.bool": "Boolean",
        "tb.Timestamp(unit, zone)": "Datetime",
        "tb.TensorType(dtype, shape)": "Array",
        "tb.Decimal(38, 0)": "Int128 UInt128",
        "tb.Struct({name: type})": "Field",
        "tb.Frame": "DataFrame from_dict from_dicts from_records",
        "tb.from_arrow": "from_dataframe",
        "tb.read_arrow": "read_ipc read_ipc_stream",
        "tb.scan_arrow": "scan_ipc",
        "tb.read_json": "read_ndjson",
        "tb.scan_json": "scan_ndjson",
        "tb.read(path, format='lines')": "read_lines scan_lines",
        "tb.scan(path).schema": "read_parquet_schema read_ipc_schema",
        "tb.sql(query, tables)": "SQLContext sql_expr",
        "tb.concat": "union",
        "tb.int_range(tb.len())": "row_index",
        "tb.selectors.by_index": "nth",
        "tb.col(...).arg_true()": "arg_where",
        "tb.col(...).n_unique()": "approx_n_unique",
        "tb.int_range(tb.len()).sort_by(...)": "arg_sort_by",
        "functools.reduce over expressions": "fold reduce",
        "itertools.accumulate over expressions": "cum_fold cum_reduce cum_sum_horizontal",
        "collect() on each query": "collect_all",
        "tb.concat([...]).sort(key)": "merge_sorted",
        "tb.Frame(rows).unnest(..., separator='.')": "json_normalize",
        "tb.linspace": "linear_space",
        "tb.concat_list(...).list.to_tensor(shape)": "concat_arr",
        "seed= in the call that draws": "set_random_seed",
        **{
            f"tb.{x}(a, b).rolling(index, period='5i'), after with_row_index()": f"rolling_{x}"
            for x in ("corr", "cov")
        },
        "tb.SchemaError, tb.ComputeError and their kin": "exceptions",
        **{
            f"tb.col(...).{x}()": x
            for x in ("cum_sum", "cum_count", "quantile", "head", "tail", "implode")
        },
    },
    "FrameBase": {
        "write(path)": "to_csv to_parquet to_json to_hdf to_excel write_excel write_ipc_stream",
        "group_by(...)": "groupby",
        "tb.concat([...])": "vstack append extend",
        "tb.concat([...], how='horizontal')": "hstack",
        "join(...)": "merge",
        "unpivot(...)": "melt",
        "sort(...)": "sort_values",
        "unique(...)": "drop_duplicates",
        "drop_nulls(...)": "dropna",
        "fill_null(...)": "fillna",
        "cast(...)": "astype",
        "map_batches(...)": "map_rows apply",
        "with_columns(...)": "with_columns_seq insert_column replace_column assign",
        "select(...)": "select_seq",
        "with_row_index()": "with_row_count",
        "drop(...)": "drop_in_place",
        "head(0)": "clear",
        "head(1)": "first",
        "tail(1)": "last",
        "collect() first, to get a Frame": "describe pivot transpose to_dummies partition_by",
        "filter(~tb.any_horizontal(tb.selectors.float().is_nan().fill_null(False)))": "drop_nans",
        "tb.concat([...]).sort(key)": "merge_sorted",
        "partition_by(..., as_dict=True)": "rows_by_key",
        "equals(frame.sort(...))": "is_sorted",
        "filter(~condition)": "remove",
        "frame[rows]": "gather gather_every iloc",
        "list(frame)": "get_columns iter_columns",
        "columns.index(name)": "get_column_index",
        "batches(size)": "iter_slices collect_batches",
        "batches(size, framework='torch')": "to_torch",
        "tb.sql(query, tables)": "sql",
        "explain()": "show_graph",
        "print(frame)": "show",
        "the frame as it is": "clone rechunk shrink_to_fit set_sorted cache",
        "select(tb.struct(tb.all()))": "to_struct",
        **{f"select(tb.all().{x}(...))": x for x in ("product", "quantile", "shift", "null_count")},
        **{f"select(tb.struct(tb.all()).{x}())": x for x in ("is_duplicated", "is_unique")},
        **{
            f"select(tb.{x}_horizontal(tb.all()))": f"{x}_horizontal"
            for x in ("sum", "mean", "min", "max")
        },
    },
    "GroupBy": {
        "partition_by(...) on the frame": "map_groups apply",
        "agg(tb.all())": "all",
        "agg(tb.all().quantile(...))": "quantile",
        "len()": "size",
        "filter(...) on the result of agg": "having",
    },
    "ExprBase": {
        ".tensor or .list": "arr",
        ".str": "cat",
        "head(n)": "limit",
        "n_unique()": "approx_n_unique nunique",
        "max()": "nan_max",
        "min()": "nan_min",
        "null_count() > 0": "has_nulls",
        "cut(...)": "bin_intervals",
        "qcut(...)": "bin_quantiles bin_ranks",
        "rle_id()": "rle",
        "(x == value).arg_true().first()": "index_of",
        "is_first_distinct().arg_true()": "arg_unique",
        "explode()": "flatten",
        "(x > x.shift()) & (x > x.shift(-1))": "peak_max",
        "(x < x.shift()) & (x < x.shift(-1))": "peak_min",
        "(x < value).sum()": "search_sorted",
        "(x >= x.shift()).all()": "is_sorted",
        "len() == 0": "is_empty",
        "(x - y).abs() <= tolerance": "is_close",
        "1 / x.tan()": "cot",
        "tb.when(mask).then(x).otherwise(y)": "zip_with set scatter",
        "tb.concat of frames": "append extend extend_constant",
        "tb.int_ranges(n).list.eval(x)": "repeat_by",
        "an aggregate's rolling(index, period=...)": "rolling_map cumulative_eval",
        "list.eval(tb.element().rank()) on the lists that Frame.rolling gives": "rolling_rank "
        "rolling_rank_by",
        "round(decimals)": "round_sig_figs",
        ".tensor.reshape(shape) for a tensor in each row": "reshape",
        "cast(...)": "astype to_physical",
        "first()": "item",
        "the frame's sample(...)": "sample shuffle",
        "the expression as it is": "set_sorted rechunk",
        "map_elements(...)": "apply",
        "is_null()": "isna isnull",
    },
    "ListNamespace": {
        "len()": "lengths",
        "to_tensor(shape)": "to_array",
        "explode(...) and sample(...) on the frame": "sample",
    },
    "StringNamespace": {
        "len_chars()": "len lengths n_chars",
        "to_lowercase()": "lower",
        "to_uppercase()": "upper",
        "strip_chars()": "strip",
        "join(...)": "concat",
        "contains('a|b')": "contains_any",
        "replace_all(...) for each pattern": "replace_many",
        "extract_all('a|b')": "extract_many",
    },
    "TemporalNamespace": {
        "weekday()": "dayofweek",
        "ordinal_day()": "dayofyear",
    },
    "NameNamespace": {
        "map(str.lower)": "to_lowercase",
        "map(str.upper)": "to_uppercase",
        "map(function)": "replace strip_prefix strip_suffix",
        "alias(name)": "keep",
        "struct.rename_fields(names)": "map_fields prefix_fields suffix_fields",
    },
}

#: What to do in place of some keywords. One that ends in `=` serves only a call that takes it.
_KEYWORDS = {
    "sep=": "separator delimiter",
    "header=": "has_header include_header",
    "quote=": "quote_char",
    "comment=": "comment_prefix",
    "names=": "new_columns",
    "skip_rows=": "skip_lines skiprows",
    "key=": "sheet_name",
    "schema=": "schema_overrides dtypes dtype",
    "source_column=": "include_file_paths",
    "min_samples=": "min_periods",
    "nulls_equal=": "join_nulls",
    "descending=": "reverse",
    "on=": "columns",
    "group_by=": "by",
    "values=": "other",
    "mapping=": "old",
    "a sum of shift(k) * weight": "weights",
    "slice(n) afterwards to drop the first nulls": "null_behavior",
    "is_null() beside it": "nulls_equal",
    "select(tb.all().quantile(...))": "percentiles",
    "on_error='skip'": "ignore_errors truncate_ragged_lines",
    "decimal=','": "decimal_comma",
    "excel=True": "include_bom",
    "tb.scan(...).head(n)": "n_rows nrows",
    "with_row_index()": "row_index_name row_index_offset",
    "round(...) first": "float_precision",
    "dt.strftime(...) first": "date_format datetime_format time_format",
    "fill_null(...) first": "null_value",
    "cast(...) afterwards": "return_dtype",
    "tb.select(...).to_series()": "eager",
    "implode().over(...) for 'join', or group_by(...).agg(...) for 'explode'": "mapping_strategy",
    "the result, since a frame never changes": "in_place inplace",
    "a dict of columns, or a list of dicts": "orient",
    "none: types come from all the rows, dates too": "try_parse_dates infer_schema_length",
    "none: the order is always kept": "maintain_order",
    "none: the rows need not be sorted": "check_sortedness",
    "none: the engine chooses": "low_memory rechunk parallel multithreaded engine streaming "
    "use_pyarrow statistics allow_parallel force_parallel build_side cache optimizations",
}


def _lookup(table: dict[str, str], name: str) -> str | None:
    return next((ours for ours, theirs in table.items() if name in theirs.split()), None)


def _nearest(name: str, known: Iterable[str]) -> str:
    hint = suggestion(name, (each for each in known if not each.startswith("_")))
    return hint if hint.endswith("?") else ""


def module_hint(name: str) -> str:
    """The end of the message for a name that `tabular` lacks."""
    return f"; use {ours}" if (ours := _lookup(_NAMES["tabular"], name)) else ""


def no_attribute(owner: object, name: str, like: type | None = None) -> AttributeError:
    """The error for a missing attribute, with the hints of its class or of one `like` it."""
    kind, hint = like or type(owner), ""
    if not name.startswith("_"):
        found = (_lookup(_NAMES.get(base.__name__, {}), name) for base in kind.__mro__)
        ours = next(filter(None, found), None)
        hint = f"; use {ours}" if ours else _nearest(name, {*dir(kind), *dir(type(owner))})
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}{hint}")


def suggests_keywords(function: F) -> F:
    """Makes the error for an unknown keyword, or setting of a format, say what to use."""

    @wraps(function)
    def suggesting(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, SchemaError) as error:
            for name in kwargs:
                is_refused = any(f"{x} {name!r}" in str(error) for x in ("argument", "setting"))
                if is_refused and (hint := _keyword_hint(function, name)):
                    raise type(error)(f"{function.__name__}() takes no {name!r}{hint}") from None
            raise

    return cast(F, suggesting)


def _keyword_hint(function: Callable[..., Any], name: str) -> str:
    known = signature(function).parameters
    if name in known:
        return ""
    ours = _lookup(_KEYWORDS, name)
    if ours and (not ours.endswith("=") or ours[:-1] in known or "settings" in known):
        return f"; use {ours}".replace("use none", "leave it out")
    if any(x.kind is x.VAR_KEYWORD for x in known.values()):
        return ""
    names = [x.name for x in known.values() if x.name != "self" and x.kind is not x.VAR_POSITIONAL]
    return _nearest(name, names) or f"; its keywords are: {', '.join(names) or 'none'}"


class Suggesting:
    """A class whose missing attributes, and whose methods' unknown keywords, get hints."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in vars(cls).items():
            if isinstance(member, FunctionType) and not name.startswith("_"):
                setattr(cls, name, suggests_keywords(member))

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute(self, name)
