"""`@kernel`: a typed subset of Python, compiled to machine code or PTX.

docs/kernels.md describes the subset; `language` holds the functions that a kernel may call.
"""

from tabular.jit.errors import KernelCompileError, KernelFault
from tabular.jit.kernels import Kernel, kernel, kernel_from_source
from tabular.jit.scalars import (
    Array,
    Const,
    Scalar,
    ScalarType,
    boolean,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    i128,
    scalar_type,
    u8,
    u16,
    u32,
    u64,
    u128,
)
from tabular.jit.signature import Register

__all__ = [
    "Array",
    "Const",
    "Kernel",
    "KernelCompileError",
    "KernelFault",
    "Register",
    "Scalar",
    "ScalarType",
    "boolean",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "kernel",
    "kernel_from_source",
    "scalar_type",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
]
