"""A safe unpickler for what pandas stores: a class or function in the pickle is only a name.

`pickle.loads`, which PyTables and pandas use, imports and calls whatever the file names. Here the
values of known classes are rebuilt from their names and arguments.
"""

from __future__ import annotations

import codecs
import datetime as dt
import decimal
import math
import pickletools
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from tabular.column import Column, types
from tabular.column.from_python import from_python
from tabular.column.to_python import time_zone
from tabular.errors import SchemaError, TabularWarning
from tabular.jit import Array
from tabular_io.tensor_tables.stored import check_shape

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "STRING"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_KEYS = (str, bytes, int, float, type(None))
_MOST_NESTING = 64
# pandas' numbers for NumPy's time units.
_UNITS: dict[int, Any] = {7: "s", 8: "ms", 9: "us", 10: "ns"}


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


def object_array(pickled: Any) -> Array:
    """The cells of a pickled NumPy array of objects, each still as it was decoded."""
    match pickled:
        case PickledCall(state=(_, shape, _, _, list(cells))) if pickled.name.endswith(
            "._reconstruct"
        ):
            return np.fromiter(cells, object, len(cells)).reshape(check_shape(shape))
    raise ValueError(f"expected a pickled array of objects, found {_class_of(pickled)}")


def object_column(cells: list[Any], name: str, budget: int) -> Column:
    """A column of these cells. None, NaN and pandas' NA and NaT are null.

    A pickle can name one list many times over; `budget` bounds the values and bytes it unfolds to.
    """
    rebuild = _Rebuilder(budget).value
    values = [None if _is_nan(value := rebuild(cell)) else value for cell in cells]
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, bytes) for value in present):
        with suppress(UnicodeDecodeError):  # Python 2 pickled its text as bytes
            return from_python([x if x is None else x.decode() for x in values], types.string)
    try:
        return from_python(values, None if present else types.string)
    except SchemaError as error:
        message = f"column {name!r} is read as text, because its values differ in type: {error}"
        warnings.warn(message, TabularWarning, stacklevel=2)
        return from_python([x if x is None else as_text(x) for x in values], types.string)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as Python prints it."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).encode(errors="backslashreplace").decode()


def label(pickled: Any) -> str:
    """A column's name. The levels of a tuple are joined with dots."""
    value = _Rebuilder(1 << 20).value(pickled)
    return (
        ".".join(filter(None, map(as_text, value))) if isinstance(value, list) else as_text(value)
    )


def zone_name(zone: Any) -> str:
    """A time zone as text. An unknown one becomes UTC, in which the instants are stored."""
    name = _spelled_zone(zone)
    try:
        time_zone(name)
    except SchemaError:
        message = f"the time zone {name!r:.60} is unknown, so the same instants are given in UTC"
        warnings.warn(message, TabularWarning, stacklevel=2)
        return "UTC"
    return name


def _spelled_zone(zone: Any) -> str:
    match zone:
        case str() | bytes():
            return re.sub(r"^dateutil/|^UTC(?=[+-])", "", as_text(zone).rpartition("zoneinfo/")[2])
        case PickledCall(name="pytz._UTC" | "pytz.UTC" | "dateutil.tz.tz.tzutc"):
            return "UTC"
        case PickledCall(
            name="datetime.timezone",
            arguments=(PickledCall(arguments=(int(days), int(rest), _)), *_),
        ):
            return _offset(days * 86_400 + rest)
        case PickledCall(name="pytz.FixedOffset", arguments=(int(minutes),)):
            return _offset(minutes * 60)
        case PickledCall(state={"_offset": PickledCall(arguments=(int(days), int(rest), _))}):
            return _offset(days * 86_400 + rest)
        case PickledCall(arguments=(PickledCall(name="dateutil.tz.tz.tzutc"), *_)):
            return "UTC"
        case (
            PickledCall(arguments=(str(name) | bytes(name), *_))
            | PickledCall(state={"_filename": str(name)})
        ):
            return _spelled_zone(name)
    return _class_of(zone)


def _offset(seconds: int) -> str:
    hours, rest = divmod(abs(seconds), 3600)
    spelled = f"{'-' if seconds < 0 else '+'}{hours:02}:{rest // 60:02}"
    return f"{seconds} seconds" if rest % 60 else spelled if seconds else "UTC"


def _class_of(value: Any) -> str:
    return value.name[:100] if isinstance(value, PickledCall) else type(value).__name__


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)


class _Rebuilder:
    def __init__(self, budget: int) -> None:
        self._budget = budget

    def value(self, cell: Any, depth: int = 0) -> Any:
        self._budget -= len(cell) + 1 if isinstance(cell, str | bytes | bytearray) else 256
        if self._budget < 0 or depth > _MOST_NESTING:
            raise ValueError("a pickle unfolds to far more than it stores, or holds itself")
        if isinstance(cell, list | tuple):
            return [self.value(item, depth + 1) for item in cell]
        if isinstance(cell, dict):
            return {as_text(key): self.value(item, depth + 1) for key, item in cell.items()}
        if not isinstance(cell, PickledCall):
            return cell
        if cell.name.endswith("._reconstruct") and isinstance(cell.state[-1], list):
            return self.value(object_array(cell).tolist(), depth + 1)
        rebuild = _BUILDERS.get(re.sub(r"^(numpy|pandas)\..*\.", r"\1.", cell.name))
        if rebuild is None:
            raise ValueError(
                f"it holds a pickled {_class_of(cell)}, and unpickling runs code; "
                "leave it out with columns=[...]"
            )
        try:
            value = rebuild(*cell.arguments or ()) if cell.state is None else _filled(*cell.state)
        except (ArithmeticError, TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"a pickled {_class_of(cell)} is damaged: {error}") from None
        self._budget -= getattr(value, "nbytes", 0)
        return value


def _dtype(pickled: PickledCall) -> np.dtype[Any]:
    code, order = as_text(_atom((pickled.arguments or ())[0])), as_text(_atom(pickled.state[1]))
    if not re.fullmatch(r"[<>|=]([biufcSU]\d{1,6}|[Mm]8)", order + code):
        raise ValueError(f"it holds pickled NumPy values of dtype {code!r:.20}")
    unit = f"[{as_text(_atom(pickled.state[-1][1][0]))}]" if code[0] in "Mm" else ""
    return np.dtype(order + code + unit)


def _atom(value: Any) -> str | bytes:
    if not isinstance(value, str | bytes):
        raise TypeError(f"expected text, found {_class_of(value)}")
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


def _packed(kind: Callable[..., Any]) -> Callable[..., Any]:
    """A date, a time or both, from the bytes in which `datetime` pickles its fields."""

    def rebuild(fields: bytes, zone: Any = None) -> Any:
        if not isinstance(fields, bytes):
            raise TypeError(f"expected bytes, found {_class_of(fields)}")
        day = () if kind is dt.time else (fields[0] << 8 | fields[1], fields[2] & 127, fields[3])
        if kind is dt.date:
            return dt.date(*day)
        hour, minute, second, *fraction = fields[-6:]
        fold = (hour if kind is dt.time else fields[2]) >> 7
        clock = hour & 127, minute, second, int.from_bytes(fraction)
        return kind(*day, *clock, zone and time_zone(zone_name(zone)), fold=fold)

    return rebuild


def _timestamp(ticks: int, _: Any, zone: Any, unit: int = 10) -> Any:
    if zone is None:
        return np.datetime64(int.__index__(ticks), _UNITS[int.__index__(unit)])
    per_second = types.TICKS_PER_SECOND[_UNITS[int.__index__(unit)]]
    microseconds, finer = divmod(int.__index__(ticks) * 10**6, per_second)
    if finer:
        raise ValueError("a pickled timestamp has both a time zone and nanoseconds")
    moment = dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=microseconds)
    return moment.astimezone(time_zone(zone_name(zone)))


def _timedelta(ticks: int, unit: int = 10) -> Any:
    return np.timedelta64(int.__index__(ticks), _UNITS[int.__index__(unit)])


def _decimal(text: Any) -> decimal.Decimal | None:
    value = decimal.Decimal(as_text(_atom(text)))
    return None if value.is_nan() else value


_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.complex": complex,
    "__builtin__.complex": complex,
    "datetime.date": _packed(dt.date),
    "datetime.datetime": _packed(dt.datetime),
    "datetime.time": _packed(dt.time),
    "datetime.timedelta": dt.timedelta,
    "decimal.Decimal": _decimal,
    "numpy.scalar": _scalar,
    "numpy._frombuffer": _buffered,
    "numpy._reconstruct": _filled,
    "pandas.NA": lambda: None,
    "pandas._nat_unpickle": lambda _: None,
    "pandas.__nat_unpickle": lambda _: None,
    "pandas._unpickle_timestamp": _timestamp,
    "pandas._timedelta_unpickle": _timedelta,
}
