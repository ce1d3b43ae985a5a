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
    bool_ as bool,  # noqa: F401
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
from tabular.formats.protocol import Format as Format
from tabular.formats.tensor_files import load_tensors as load_tensors, save_tensors as save_tensors
from tabular.frame.combining import concat as concat
from tabular.frame.eager import Frame as Frame
from tabular.frame.lazy import LazyFrame as LazyFrame
from tabular.frame.reading import (
    from_arrow as from_arrow,
    read as read,
    read_arrow as read_arrow,
    read_csv as read_csv,
    read_hdf5 as read_hdf5,
    read_json as read_json,
    read_numpy as read_numpy,
    read_onnx as read_onnx,
    read_parquet as read_parquet,
    read_safetensors as read_safetensors,
    read_tfrecord as read_tfrecord,
    scan as scan,
    scan_arrow as scan_arrow,
    scan_csv as scan_csv,
    scan_hdf5 as scan_hdf5,
    scan_json as scan_json,
    scan_parquet as scan_parquet,
    scan_tfrecord as scan_tfrecord,
)
from tabular.frame.series import Series as Series
from tabular.plan.builders import (
    coalesce as coalesce,
    col as col,
    corr as corr,
    cov as cov,
    lit as lit,
    row_count as len,  # noqa: F401
    struct as struct,
    when as when,
)
from tabular.plan.expr import Expr as Expr
from tabular.query.api import sql as sql
from tabular.tensors.tensor import Tensor as Tensor

__version__: str
