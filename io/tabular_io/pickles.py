"""A pickle interpreter that runs nothing: a class or function in the pickle is only a name.

`pickle.loads` imports and calls whatever the file names. The readers of pandas stores and of
PyTorch checkpoints instead rebuild the values of the names that they know.
"""

from __future__ import annotations

import codecs
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from io import BytesIO
from typing import IO, Any

import numpy as np

from tabular.jit import Array
from tabular_io.tensor_tables.stored import check_shape

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "STRING"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
#: The name of the `PickledCall` that stands for data outside the pickle.
PERSISTENT_ID = "persistent id"


@dataclass(eq=False, repr=False)
class PickledCall:
    """What unpickling would have called, such as `datetime.date`, and the state then set.

    `arguments` is None for the bare name. `items` are those added to it, as to a list; a dict's
    are its keys and values in turn.
    """

    name: str
    arguments: tuple[Any, ...] | None = None
    state: Any = None
    items: list[Any] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<{self.name}>"


_KEYS = (str, bytes, int, float, type(None), PickledCall)


def decode(data: bytes) -> Any:
    """Plain values, containers and `PickledCall`s. Anything else is a `ValueError`."""
    return Interpreter().run(BytesIO(data))


class Interpreter:
    """Runs one pickle, in time and memory proportional to its length."""

    def __init__(self) -> None:
        #: Every class and function that the pickle names, whether or not its result holds them.
        self.names: dict[str, None] = {}
        #: Its references to data that lies outside it.
        self.persistent_ids: list[Any] = []
        self.steps = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._latin1 = cache(lambda text: text.encode("latin-1"))

    def run(self, stream: IO[bytes]) -> Any:
        """As `decode`. The stream is left just after the pickle."""
        try:
            return self._run(stream)
        except (LookupError, TypeError, AttributeError, OverflowError, MemoryError) as error:
            raise ValueError(f"a pickle is damaged ({type(error).__name__}: {error})") from None

    def _run(self, stream: IO[bytes]) -> Any:
        stack, memo = self._stack, self._memo
        while (code := stream.read(1)) != b".":
            if code not in _OPCODES:
                raise ValueError("a pickle is cut short or damaged")
            self.steps += 1
            opcode = _OPCODES[code]
            name = opcode.name
            if name == "STRING":
                argument: Any = codecs.escape_decode(stream.readline().strip()[1:-1])[0]
            else:
                argument = opcode.arg and opcode.arg.reader(stream)
            if name in _LITERALS:
                stack.append(argument)
            elif name == "MEMOIZE":
                memo[len(memo)] = stack[-1]
            elif name in ("GET", "BINGET", "LONG_BINGET"):
                stack.append(memo[argument])
            elif name in ("PUT", "BINPUT", "LONG_BINPUT"):
                memo[_checked_key(argument)] = stack[-1]
            else:
                self._step(name, argument)
        return stack.pop()

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._marked()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = [stack.pop()] if name == "APPEND" else self._marked()
                list.extend(getattr(stack[-1], "items", stack[-1]), items)
            case "SETITEM" | "SETITEMS":
                items = self._popped(2) if name == "SETITEM" else self._marked()
                if isinstance(stack[-1], PickledCall):
                    stack[-1].items += items
                else:
                    dict.update(stack[-1], pairs(items))
            case "BUILD":
                target, state = self._popped(2)
                target.state = state  # only a Call has one
                stack.append(target)
            case _:
                stack.append(self._made(name, argument))

    def _made(self, name: str, argument: Any) -> Any:
        match name:
            case "SHORT_BINSTRING" | "BINSTRING":
                return argument.encode("latin-1")
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "LIST" | "FROZENSET":
                return self._marked()
            case "TUPLE":
                return tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._popped(int(name[-1])))
            case "DICT":
                return pairs(self._marked())
            case "DUP":
                return self._stack[-1]
            case "GLOBAL":
                return self._named(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._named(*self._popped(2))
            case "INST":
                return self._called(self._named(*argument.split(" ", 1)), tuple(self._marked()))
            case "OBJ":
                function, *arguments = self._marked()
                return self._called(function, tuple(arguments))
            case "BINPERSID":
                self.persistent_ids.append(self._stack.pop())
                return PickledCall(PERSISTENT_ID, (self.persistent_ids[-1],))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return self._called(*self._popped(3 if name == "NEWOBJ_EX" else 2)[:2])
        if name not in _CONSTANTS:
            raise ValueError(f"a pickle uses {name}, which is not plain data")
        return _CONSTANTS[name]

    def _popped(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        start = self._marks.pop()
        items, self._stack[start:] = self._stack[start:], []
        return items

    def _named(self, module: str, member: str) -> PickledCall:
        self.names[name := as_text(".".join([module[:200], member[:200]]))] = None
        return PickledCall(name)

    def _called(self, function: PickledCall, arguments: Any) -> Any:
        if not isinstance(arguments, tuple):
            raise ValueError("a pickled call has no arguments")
        match function.name, arguments:
            case "__builtin__.bytes", ():
                return b""
            case "_codecs.encode", (str(text), "latin1"):  # how the old protocols spell bytes
                return self._latin1(text)
            case (
                ("builtins.getattr" | "__builtin__.getattr"),
                (PickledCall(name=owner), str(member)),
            ):
                return self._named(owner, member)
        return PickledCall(function.name, arguments)


def pairs(items: list[Any]) -> dict[Any, Any]:
    """The dict of these keys and values, which come in turn."""
    return dict(zip(map(_checked_key, items[::2]), items[1::2], strict=True))


def _checked_key(key: Any) -> Any:
    # Hashing a deeply nested tuple would overflow the stack, and huge integers can all collide.
    for part in key if isinstance(key, tuple) and len(key) <= 8 else [key]:
        if not isinstance(part, _KEYS) or (isinstance(part, int) and part.bit_length() > 64):
            raise ValueError("a pickled dict has a key that is not a plain value")
    return key


def object_array(pickled: Any) -> Array:
    """The cells of a pickled NumPy array of objects, each still as it was decoded."""
    match pickled:
        case PickledCall(state=(_, shape, _, _, list(cells))) if pickled.name.endswith(
            "._reconstruct"
        ):
            return np.fromiter(cells, object, len(cells)).reshape(check_shape(shape))
    raise ValueError(f"expected a pickled array of objects, found {class_of(pickled)}")


def as_text(value: Any) -> str:
    """Text as it is, and anything else as Python prints it."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).encode(errors="backslashreplace").decode()


def class_of(value: Any) -> str:
    return value.name[:100] if isinstance(value, PickledCall) else type(value).__name__


def _dtype(pickled: PickledCall) -> np.dtype[Any]:
    code, order = (
        as_text(text_atom((pickled.arguments or ())[0])),
        as_text(text_atom(pickled.state[1])),
    )
    if not re.fullmatch(r"[<>|=]([biufcSU]\d{1,6}|[Mm]8)", order + code):
        raise ValueError(f"it holds pickled NumPy values of dtype {code!r:.20}")
    unit = f"[{as_text(text_atom(pickled.state[-1][1][0]))}]" if code[0] in "Mm" else ""
    return np.dtype(order + code + unit)


def text_atom(value: Any) -> str | bytes:
    if not isinstance(value, str | bytes):
        raise TypeError(f"expected text, found {class_of(value)}")
    return value


def _buffered(data: bytes, dtype: PickledCall, shape: Any, order: Any = "C") -> Array:
    array = np.frombuffer(data, _dtype(dtype))
    if (
        array.dtype.kind == "U"
        and array.view(f"{array.dtype.byteorder}u4").max(initial=0) > 0x10FFFF
    ):
        raise ValueError("pickled text has a code point that Unicode lacks")
    return array.reshape(check_shape(shape), order="F" if order == "F" else "C")


def _filled(_: int, shape: Any, dtype: PickledCall, is_column_major: bool, data: bytes) -> Array:
    return _buffered(data, dtype, shape, "F" if is_column_major is True else "C")


def _scalar(dtype: PickledCall, data: bytes) -> Any:
    value = _buffered(data, dtype, ())[()]
    if value.dtype.kind in "Mm":
        return None if np.isnat(value) else value
    return value.item()


#: By `short_name`. An array is filled from its state, and the others are made of their arguments.
NUMPY_BUILDERS: dict[str, Callable[..., Any]] = {
    "numpy.scalar": _scalar,
    "numpy._frombuffer": _buffered,
    "numpy._reconstruct": _filled,
}


def short_name(name: str) -> str:
    """A name without the private modules of NumPy and pandas, which differ between versions."""
    return re.sub(r"^(numpy|pandas)\..*\.", r"\1.", name)


def rebuild(call: PickledCall, builder: Callable[..., Any]) -> Any:
    try:
        return builder(*call.arguments or ()) if call.state is None else _filled(*call.state)
    except (ArithmeticError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"a pickled {class_of(call)} is damaged: {error}") from None
