"""`Expr.bin`: methods of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from tabular.dtypes import as_dtype
from tabular.errors import SchemaError
from tabular.plan.expr.base import as_expr
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.tensors.layout import as_integers

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class BinaryNamespace(Namespace):
    """Positions and sizes count bytes. A null row gives a null.

    >>> import tabular as tb
    >>> records = tb.Frame({"raw": [b"v1\\x01\\x00\\x02\\x00"]})
    >>> records.select(tb.col("raw").bin.slice(2).bin.to_tensor("int16", 2)).item()
    [1, 2]
    """

    def size(self) -> Expr:
        """The number of bytes."""
        return self._call("str.len_bytes")

    def slice(self, offset: int | Expr, length: int | Expr | None = None) -> Expr:
        """`length` bytes, or all, from a position that counts from the end if negative."""
        return self._slice("bin.slice", offset, length)

    def head(self, n: int | Expr) -> Expr:
        """The first `n` bytes, or all but the last `-n`."""
        return self._call("bin.head", as_expr(n))

    def tail(self, n: int | Expr) -> Expr:
        """The last `n` bytes, or all but the first `-n`."""
        return self._call("bin.tail", as_expr(n))

    def starts_with(self, prefix: bytes) -> Expr:
        """Whether the bytes start with these."""
        return self.head(_size_of(prefix)) == prefix

    def ends_with(self, suffix: bytes) -> Expr:
        """Whether the bytes end with these."""
        return self.tail(_size_of(suffix)) == suffix

    def to_tensor(
        self,
        dtype: Any,
        shape: int | Sequence[int] = (),
        *,
        endianness: Literal["little", "big"] = "little",
        strict: bool = True,
    ) -> Expr:
        """The bytes as a cell of this shape, or with no shape as one number: `np.frombuffer`.

        A row of another size is an error, or null unless `strict`. `tensor.to_bytes` undoes this.
        """
        options = {"dtype": as_dtype(dtype), "shape": as_integers(shape, "a size")}
        return self._call("bin.to_tensor", **options, endianness=endianness, strict=bool(strict))


def _size_of(affix: bytes) -> int:
    if not isinstance(affix, bytes):
        raise SchemaError(f"expected bytes, such as b'GIF', not {affix!r:.60}")
    return len(affix)
