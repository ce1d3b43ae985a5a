"""Code generation: op graphs as kernel source, for any loop that wants their values.

Only slots, dtypes and op names reach the text. Literals are arguments.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np

from tabular.dtypes import DType
from tabular.jit import (
    Array,
    Kernel,
    Scalar,
    ScalarType,
    f32,
    i64,
    i128,
    kernel,
    kernel_from_source,
    language,
    scalar_type,
    u64,
)
from tabular.jit.kernels import MOST_LOADED
from tabular.ops import small_floats
from tabular.ops.definition import real_dtype
from tabular.ops.graph import INT128, Apply, Cast, Input, Invoke, Literal, Lookup, Node

_INDENT = "    "


@cache
def register_type(dtype: DType) -> ScalarType:
    """The kernel type in which a dtype, or each part of a complex one, is computed."""
    return f32 if dtype.is_small_float else scalar_type(real_dtype(dtype).name)


@cache
def kernel_dtype(dtype: DType) -> np.dtype[Any]:
    """The NumPy dtype as which a kernel takes an array: small floats as bits, complex as parts."""
    if dtype is INT128:
        return np.dtype(np.uint64)
    return np.dtype(f"u{dtype.itemsize}") if dtype.is_small_float else real_dtype(dtype).numpy


class KernelWriter:
    """The source of one kernel, line by line.

    `value` refers to the parameters `inputs`, a tuple of arrays of `kernel_dtype`, and `literals`,
    for which pass `tuple(writer.literals)`. Inputs are read at the variable `i`.
    """

    def __init__(self) -> None:
        self.literals: list[Any] = []
        self._lines: list[str] = []
        self._globals: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._known: dict[Node, str] = {}
        # For each open block, how many values were known and lines written when it began.
        self._blocks: list[tuple[int, int]] = []
        self._indent = _INDENT
        self._variables = 0

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def block(self, head: str) -> KernelWriter:
        """In a `with`: indent what follows under `head`, such as `if x` or `for i in range(n)`."""
        self.line(f"{head}:")
        return self

    def __enter__(self) -> None:
        self._blocks.append((len(self._known), len(self._lines)))
        self._indent += _INDENT

    def __exit__(self, *_: object) -> None:
        known, written = self._blocks.pop()
        if len(self._lines) == written:
            self.line("pass")
        # A value that was computed inside a block is gone after it.
        while len(self._known) > known:
            self._known.popitem()
        self._indent = self._indent.removesuffix(_INDENT)

    def let(self, expression: str) -> str:
        """Assign to a new variable, and return its name."""
        self._variables += 1
        name = f"v{self._variables}"
        self._lines.append(f"{self._indent}{name} = {expression}")
        return name

    def name(self, thing: Any) -> str:
        """The global name under which the source can use a kernel, a type or a constant."""
        if name := self._names.get(id(thing)):
            return name
        source = getattr(thing, "source", thing)
        stem = getattr(source, "name", None) or getattr(source, "__name__", "constant")
        name = f"{stem}_"
        while name in self._globals:
            name += "_"
        self._globals[name], self._names[id(thing)] = thing, name
        return name

    def call(self, function: Any, *arguments: object) -> str:
        """The text of a call."""
        return f"{self.name(function)}({', '.join(map(str, arguments))})"

    def value(self, node: Node) -> str:
        """The variable that holds the node's value, writing the lines that compute it."""
        known = self._known
        pending = [node]  # a loop, since a long chain of ops would overflow the Python stack
        while node not in known:
            current = pending[-1]
            for operand in current.operands:
                if operand not in known:
                    pending.append(operand)
                    break
            else:
                known[pending.pop()] = self.let(self._expression(current))
        return known[node]

    def input_index(self, node: Input) -> str:
        """Where in its array an input is read. A loop over strided tensors overrides this."""
        return "0" if node.constant else "i" if node.stride == 1 else f"{node.stride} * i"

    def load(self, array: str, index: str, dtype: DType) -> str:
        """The text that reads one element into its register form."""
        if dtype is INT128:
            return self.call(language.load, array, f"2 * ({index})", self.name(i128))
        if dtype.is_complex:
            return f"({array}[2 * ({index})], {array}[2 * ({index}) + 1])"
        text = f"{array}[{index}]"
        return self.decoded(text, dtype) if dtype.is_small_float else text

    def store(self, array: str, index: str, dtype: DType, value: str) -> None:
        """Write one element from its register form."""
        if dtype is INT128:
            self.line(self.call(_store_words, array, index, value))
        elif dtype.is_complex:
            self.line(f"{array}[2 * ({index})], {array}[2 * ({index}) + 1] = {value}")
        else:
            self.line(f"{array}[{index}] = {self.encoded(value, dtype)}")

    def decoded(self, stored: str, dtype: DType) -> str:
        """The text for a real number's register form, given its stored form."""
        return self._recoded(small_floats.decode, stored, dtype)

    def encoded(self, value: str, dtype: DType) -> str:
        """The text for a real number's stored form, given its register form."""
        return self._recoded(small_floats.encode, value, dtype)

    def finish(self, name: str, *parameters: str) -> Kernel[..., Any]:
        """The kernel whose body has been written. The same text gives the same object."""
        text = "\n".join([f"def {name}({', '.join(parameters)}):", *self._lines, ""])
        return _kernel(text, tuple(self._globals.items()))

    def _recoded(self, function: Kernel[..., Any], text: str, dtype: DType) -> str:
        if not dtype.is_small_float:
            return text
        return self.call(function, text, self.name(small_floats.ENCODINGS[dtype]))

    def _operands(self, node: Node) -> list[str]:
        return [self._known[operand] for operand in node.operands]

    def _expression(self, node: Node) -> str:
        if isinstance(node, Apply):
            function: Any = node.op.scalar
            for operand in node.operands:
                if operand.dtype.is_complex:
                    function = node.op.complex
            return f"{self.name(function)}({', '.join(self._operands(node))})"
        if isinstance(node, Input):
            return self.load(f"inputs[{node.slot}]", self.input_index(node), node.dtype)
        if isinstance(node, Literal):
            self.literals.append(_argument(node))
            text = f"literals[{len(self.literals) - 1}]"
            return self.call(_join_words, text) if node.dtype is INT128 else text
        if isinstance(node, Invoke):
            return self.call(node.function, *map(self._argument_text, node.arguments))
        if isinstance(node, Cast):
            return self._cast(self._known[node.operand], node)
        assert isinstance(node, Lookup)
        return self.load(f"inputs[{node.slot}]", self._known[node.index], node.dtype)

    def _argument_text(self, argument: object) -> str:
        if isinstance(argument, Node):
            return self._known[argument]
        return str(int(argument)) if isinstance(argument, int) else self.name(argument)

    def _cast(self, value: str, node: Cast) -> str:
        source, dtype = node.operand.dtype, node.dtype
        convert = register_type(dtype)
        if dtype.is_complex:
            parts = (f"{value}[0]", f"{value}[1]") if source.is_complex else (value, "0")
            return f"({self.call(convert, parts[0])}, {self.call(convert, parts[1])})"
        if source.is_complex:
            value = f"({value}[0] != 0) | ({value}[1] != 0)" if dtype.is_bool else f"{value}[0]"
        if dtype.is_small_float and node.rounds:
            return self.decoded(self.encoded(value, dtype), dtype)
        return self.call(convert, value)

    def grid(self, *bounds: str) -> str:
        """The head of a loop over `i` whose iterations are independent."""
        return f"for i in {self.call(language.grid, *bounds)}"


def _argument(node: Literal) -> Any:
    """A literal in its register form, after rounding to its own dtype."""
    if node.dtype is INT128:
        return u64(node.value), i64(int(node.value.real) >> 64)
    convert = register_type(node.dtype)
    if not (node.dtype.is_complex or (node.dtype.is_float and node.dtype.itemsize < 8)):
        return convert(node.value)
    with np.errstate(over="ignore"):
        if node.dtype.is_complex:
            return convert(node.value.real), convert(node.value.imag)
        if node.dtype.is_small_float:
            return convert(node.dtype.numpy.type(float(node.value.real)))
        return convert(node.value)


@kernel
def _join_words(words: tuple[Scalar, Scalar]) -> Scalar:
    return i128(words[1]) << 64 | i128(words[0])


@kernel
def _store_words(array: Array, row: int, value: Scalar) -> None:
    # As two words, so that a loop which only widens an int64 still vectorises.
    array[2 * row], array[2 * row + 1] = u64(value), u64(value >> 64)


@lru_cache(maxsize=MOST_LOADED)
def _kernel(text: str, names: tuple[tuple[str, Any], ...]) -> Kernel[..., Any]:
    return kernel_from_source(text, dict(names))
