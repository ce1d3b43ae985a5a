"""A pickle interpreter that gives data: a class or function in the pickle is only a name.

`pickle.loads`, which PyTables and pandas use, imports and calls whatever the file names.
"""

from __future__ import annotations

import codecs
import pickletools
from dataclasses import dataclass
from io import BytesIO
from typing import Any

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "STRING"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_KEYS = (str, bytes, int, float, type(None))


@dataclass(eq=False, repr=False)
class PickledCall:
    """What unpickling would have called, such as `datetime.date`, and the state then set.

    `arguments` is None for the bare name.
    """

    name: str
    arguments: tuple[Any, ...] | None = None
    state: Any = None

    def __repr__(self) -> str:
        return f"<{self.name}>"


def decode(data: bytes) -> Any:
    """Plain values, containers and `PickledCall`s. Anything else is a `ValueError`."""
    try:
        return _Machine().run(BytesIO(data))
    except (LookupError, TypeError, AttributeError, OverflowError, MemoryError) as error:
        raise ValueError(f"a pickle is damaged ({type(error).__name__}: {error})") from None


class _Machine:
    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def run(self, stream: BytesIO) -> Any:
        stack, memo = self._stack, self._memo
        while (code := stream.read(1)) != b".":
            if code not in _OPCODES:
                raise ValueError("a pickle is cut short or damaged")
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
                memo[argument] = stack[-1]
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
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                pairs = _pairs(self._popped(2) if name == "SETITEM" else self._marked())
                dict.update(stack[-1], pairs)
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
                return _pairs(self._marked())
            case "DUP":
                return self._stack[-1]
            case "GLOBAL":
                return PickledCall(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return PickledCall(".".join(self._popped(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return _called(*self._popped(3 if name == "NEWOBJ_EX" else 2)[:2])
        if name not in _CONSTANTS:
            raise ValueError(f"a pickle uses {name}, which is not plain data")
        return _CONSTANTS[name]

    def _popped(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        start = self._marks.pop()
        items, self._stack[start:] = self._stack[start:], []
        return items


def _pairs(items: list[Any]) -> dict[Any, Any]:
    # Hashing a deeply nested tuple would overflow the interpreter's stack.
    if not all(isinstance(key, _KEYS) for key in items[::2]):
        raise ValueError("a pickled dict has a key that is not a plain value")
    return dict(zip(items[::2], items[1::2], strict=True))


def _called(function: PickledCall, arguments: Any) -> Any:
    if not isinstance(arguments, tuple):
        raise ValueError("a pickled call has no arguments")
    match function.name, arguments:
        case "__builtin__.bytes", ():
            return b""
        case "_codecs.encode", (str(text), "latin1"):  # how the old protocols spell bytes
            return text.encode("latin-1")
        case (("builtins.getattr" | "__builtin__.getattr"), (PickledCall(name=owner), str(member))):
            return PickledCall(f"{owner[:200]}.{member}")
    return PickledCall(function.name, arguments)
