from tabular import selectors as selectors
from tabular.column.schema import Schema as Schema
from tabular.column.types import (
    Decimal as Decimal,
    Duration as Duration,
    List as List,
    Map as Map,
    Struct as Struct,
    TensorType as TensorType,
    Timestamp as Timestamp,
    binary as binary,
    date as date,
    null as null,
    string as string,
    time as time,
)
from tabular.devices.protocol import Device as Device
from tabular.dtypes import (
    DataType as DataType,
    DType as DType,
    bfloat16 as bfloat16,
    bool_ as bool,
    complex64 as complex64,
    complex128 as complex128,
    float8_e4m3fn as float8_e4m3fn,
    float8_e5m2 as float8_e5m2,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from tabular.errors import (
    ComputeError as ComputeError,
    DeviceError as DeviceError,
    FormatError as FormatError,
    LimitError as LimitError,
    SchemaError as SchemaError,
    TabularError as TabularError,
    TabularWarning as TabularWarning,
)
from tabular.formats.limits import Limits as Limits
from tabular.formats.tensor_files import load_tensors as load_tensors, save_tensors as save_tensors
from tabular.frame.concatenation import concat as concat
from tabular.frame.eager import Frame as Frame, select as select
from tabular.frame.format_readers import (
    read_arrow as read_arrow,
    read_csv as read_csv,
    read_excel as read_excel,
    read_hdf5 as read_hdf5,
    read_json as read_json,
    read_numpy as read_numpy,
    read_onnx as read_onnx,
    read_parquet as read_parquet,
    read_safetensors as read_safetensors,
    read_tfrecord as read_tfrecord,
    scan_arrow as scan_arrow,
    scan_csv as scan_csv,
    scan_hdf5 as scan_hdf5,
    scan_json as scan_json,
    scan_parquet as scan_parquet,
    scan_tfrecord as scan_tfrecord,
)
from tabular.frame.labelled_arrays import (
    from_xarray as from_xarray,
    read_netcdf as read_netcdf,
    read_zarr as read_zarr,
    scan_netcdf as scan_netcdf,
    scan_zarr as scan_zarr,
)
from tabular.frame.lazy import LazyFrame as LazyFrame
from tabular.frame.pandas_frames import from_pandas as from_pandas
from tabular.frame.plugin_formats import Format as Format
from tabular.frame.read_scan import from_arrow as from_arrow, read as read, scan as scan
from tabular.frame.series import Series as Series
from tabular.frame.shorthands import (
    all as all,
    any as any,
    max as max,
    mean as mean,
    min as min,
    std as std,
    sum as sum,
    var as var,
)
from tabular.frame.time_ranges import (
    date_range as date_range,
    date_ranges as date_ranges,
    datetime_range as datetime_range,
    datetime_ranges as datetime_ranges,
    time_range as time_range,
    time_ranges as time_ranges,
)
from tabular.models.export import export_onnx as export_onnx
from tabular.models.model import Model as Model, load_model as load_model
from tabular.plan.expr.constructors import (
    all_horizontal as all_horizontal,
    any_horizontal as any_horizontal,
    arctan2 as arctan2,
    coalesce as coalesce,
    col as col,
    concat_str as concat_str,
    corr as corr,
    count as count,
    cov as cov,
    exclude as exclude,
    first as first,
    format_text as format,
    int_range as int_range,
    last as last,
    lit as lit,
    max_horizontal as max_horizontal,
    mean_horizontal as mean_horizontal,
    median as median,
    min_horizontal as min_horizontal,
    n_unique as n_unique,
    row_count as len,
    row_number as row_number,
    struct as struct,
    sum_horizontal as sum_horizontal,
    when as when,
)
from tabular.plan.expr.expression import Expr as Expr
from tabular.plan.expr.nested import (
    concat_list as concat_list,
    element as element,
    field as field,
    int_ranges as int_ranges,
)
from tabular.plan.expr.time_constructors import (
    business_day_count as business_day_count,
    datetime as datetime,
    duration as duration,
    from_epoch as from_epoch,
)
from tabular.query.api import sql as sql
from tabular.tensors import linalg as linalg, random as random
from tabular.tensors.array_api import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__,
    broadcast_shapes as broadcast_shapes,
    can_cast as can_cast,
    e as e,
    finfo as finfo,
    iinfo as iinfo,
    inf as inf,
    isdtype as isdtype,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
)
from tabular.tensors.concatenate import (
    delete as delete,
    insert as insert,
    pad as pad,
    repeat as repeat,
    roll as roll,
    stack as stack,
    tile as tile,
)
from tabular.tensors.conversion import (
    asarray as asarray,
    astype as astype,
    result_type as result_type,
    tensor as tensor,
)
from tabular.tensors.creation import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    tril as tril,
    triu as triu,
    zeros as zeros,
    zeros_like as zeros_like,
)
from tabular.tensors.dlpack import from_dlpack as from_dlpack
from tabular.tensors.elementwise import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    angle as angle,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    cbrt as cbrt,
    ceil as ceil,
    clip as clip,
    conj as conj,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    imag as imag,
    isclose as isclose,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    remainder as remainder,
    round as round,
    sigmoid as sigmoid,
    sign as sign,
    signbit as signbit,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    where as where,
)
from tabular.tensors.fourier import fft as fft
from tabular.tensors.from_host import from_numpy as from_numpy
from tabular.tensors.fusion import fuse as fuse
from tabular.tensors.gradients import grad as grad, value_and_grad as value_and_grad
from tabular.tensors.indexing import (
    nonzero as nonzero,
    take as take,
    take_along_axis as take_along_axis,
)
from tabular.tensors.products import matmul as matmul, tensordot as tensordot, vecdot as vecdot
from tabular.tensors.reductions import (
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    diff as diff,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    prod as prod,
    softmax as softmax,
    vector_norm as vector_norm,
)
from tabular.tensors.signal import (
    convolve as convolve,
    correlate as correlate,
    ifft as ifft,
    irfft as irfft,
    lfilter as lfilter,
    rfft as rfft,
)
from tabular.tensors.sorting import (
    argsort as argsort,
    isin as isin,
    searchsorted as searchsorted,
    sort as sort,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from tabular.tensors.tensor import Tensor as Tensor
from tabular.tensors.views import (
    broadcast_arrays as broadcast_arrays,
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    stop_gradient as stop_gradient,
    unstack as unstack,
)

# Type checkers take a name as exported only if it is imported as itself, or listed here.
__all__ = ["bool", "format", "len"]
__version__: str
