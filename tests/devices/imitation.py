"""An imitation of the little of CuPy that the engine uses, with its limits and its surprises.

Its arrays refuse to become NumPy's and refuse NumPy's as operands. As in CuPy, an index that is
out of range wraps, there is no bfloat16 or float8, and only the current card can be used.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.signal

CARDS = 2
#: The members of an array that are passed on to NumPy. Any other is an `AttributeError`.
ARRAY_METHODS = ("all", "any", "astype", "max", "min", "ravel", "reshape", "sort", "sum", "take")
ARRAY_PROPERTIES = ("dtype", "flags", "imag", "nbytes", "ndim", "real", "shape", "size", "strides")
FUNCTIONS = (
    *("arange", "argsort", "broadcast_to", "concatenate", "cumprod", "cumsum", "empty"),
    *("flatnonzero", "full", "isfinite", "matmul", "maximum", "nonzero", "searchsorted"),
    *("where", "zeros"),
)
_OPERATORS = ("add", "sub", "mul", "truediv", "mod", "and", "or", "lshift", "rshift")
#: DLPack's number for a device outside its list.
DLPACK_TYPE = 12

#: The number of copies and of bytes, by direction. Reading one number is not counted.
transfers = Counter()
limits = SimpleNamespace(largest_allocation=1 << 30)
_selected = threading.local()
# By address: the card of each array that has been handed out.
_exported = {}


class OutOfMemoryError(MemoryError):
    pass


class DriverError(RuntimeError):
    pass


class Pointer(NamedTuple):
    owner: object
    ptr: int
    card: int

    def __add__(self, nbytes):
        return self._replace(ptr=self.ptr + nbytes)


@contextmanager
def select_card(number):
    before, _selected.card = _current_card(), number
    try:
        yield
    finally:
        _selected.card = before


def _current_card():
    return getattr(_selected, "card", 0)


class GpuArray:
    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr, strides=None):
        assert np.dtype(dtype).isbuiltin == 1, f"there is no {dtype} on a card"
        layout = {"shape": shape, "typestr": np.dtype(dtype).str, "strides": strides, "version": 3}
        source = SimpleNamespace(owner=memptr.owner)
        source.__array_interface__ = {**layout, "data": (memptr.ptr, False)}
        self.memory, self.card = np.asarray(source), memptr.card

    @classmethod
    def over(cls, memory, card):
        self = cls.__new__(cls)
        self.memory, self.card = memory, card
        return self

    def __array__(self, *arguments, **named):
        raise TypeError("the host cannot read a card's memory")

    @property
    def data(self):
        return Pointer(self.memory, self.memory.ctypes.data, self.card)

    def set(self, source):
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        transfers.update(uploads=1, bytes_up=source.nbytes)
        self.memory[...] = source

    def get(self, *, out):
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        transfers.update(downloads=1, bytes_down=out.nbytes)
        out[...] = self.memory

    def view(self, dtype):
        return self.over(self.memory.view(dtype), self.card)

    def item(self):
        return self.memory.item()

    def tolist(self):
        assert self.size <= 8, "only a report is read so"
        return self.memory.tolist()

    def __bool__(self):
        return bool(self.item())

    def __int__(self):
        return int(self.item())

    def __getitem__(self, key):
        return _on_card(np.ndarray.__getitem__)(self, self._wrapped(key))

    def __setitem__(self, key, values):
        key = self._wrapped(key)
        if isinstance(key, tuple) and all(_is_positions(part) for part in key):
            # Of several threads that write one element, any may win. Here the first does.
            *places, values = map(_unwrapped, (*key, values))
            places = np.broadcast_arrays(*places)
            values = np.broadcast_to(values, places[0].shape + self.shape[len(places) :])
            backwards = (slice(None, None, -1),) * places[0].ndim
            _unwrapped(self)[tuple(x[backwards] for x in places)] = values[backwards]
        else:
            _on_card(np.ndarray.__setitem__)(self, key, values)

    def _wrapped(self, key):
        if _is_positions(key) and self.shape[0]:
            return self.over(key.memory.astype(np.int64) % self.shape[0], key.card)
        return key

    def __dlpack__(self, **options):
        return self.memory.__dlpack__(max_version=options.get("max_version"))

    def __dlpack_device__(self):
        return DLPACK_TYPE, self.card

    @property
    def __cuda_array_interface__(self):
        _exported[self.data.ptr] = self.card
        return {**self.memory.__array_interface__, "stream": None}


def _is_positions(key):
    return isinstance(key, GpuArray) and key.dtype.kind in "iu"


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("an operand is on the host")
    if isinstance(value, GpuArray):
        assert value.card == _current_card(), "an operand is on another card than the current one"
        return value.memory
    return type(value)(map(_unwrapped, value)) if isinstance(value, tuple | list) else value


def _wrapped(value, card):
    if isinstance(value, np.ndarray | np.generic):
        return GpuArray.over(np.asarray(value), card)
    if isinstance(value, tuple):
        return tuple(_wrapped(item, card) for item in value)
    return value


def _on_card(function):
    def call(*arguments, **named):
        named = {name: _unwrapped(value) for name, value in named.items()}
        with np.errstate(all="ignore"):
            result = function(*_unwrapped(arguments), **named)
        if isinstance(result, np.ndarray) and result.flags.owndata:
            if result.nbytes > limits.largest_allocation:
                raise OutOfMemoryError(f"cannot allocate {result.nbytes:,} bytes")
            if function is np.empty:
                result.reshape(-1).view(np.uint8)[:] = 0xFB
        return _wrapped(result, _current_card())

    return call


for _name in (
    *ARRAY_METHODS,
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "invert")),
):
    setattr(GpuArray, _name, _on_card(getattr(np.ndarray, _name)))
for _name in ARRAY_PROPERTIES:
    setattr(GpuArray, _name, property(lambda x, n=_name: _wrapped(getattr(x.memory, n), x.card)))


def _add_at(target, indices, values):
    if target.dtype.kind not in "iuf":
        raise TypeError(f"add.at does not support {target.dtype}")
    np.add.at(target, indices, values)


def _from_dlpack(source):
    capsules = SimpleNamespace(__dlpack__=source.__dlpack__, __dlpack_device__=lambda: (1, 0))
    return GpuArray.over(np.from_dlpack(capsules), _current_card())


def _from_interface(source):
    on_host = SimpleNamespace(owner=source, __array_interface__=source.__cuda_array_interface__)
    return GpuArray.over(np.asarray(on_host), _current_card())


def _card_properties(number):
    return {"name": b"Simulated GPU", "totalGlobalMem": 1 << 30, "major": 7, "minor": 5}


library = SimpleNamespace(
    **{name: _on_card(getattr(np, name)) for name in FUNCTIONS},
    add=SimpleNamespace(at=_on_card(_add_at)),
    ndarray=GpuArray,
    asarray=_from_interface,
    from_dlpack=_from_dlpack,
    cuda=SimpleNamespace(
        Device=select_card,
        driver=SimpleNamespace(CUDADriverError=DriverError),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=DriverError,
            getDeviceCount=lambda: CARDS,
            getDeviceProperties=_card_properties,
            pointerGetAttributes=lambda address: SimpleNamespace(device=_exported[address]),
        ),
    ),
)

#: What stands in for `cupyx.scipy`, by module.
SCIPY = {
    "fft": {name: getattr(scipy.fft, name) for name in ("fft", "ifft", "rfft", "irfft")},
    "signal": {name: getattr(scipy.signal, name) for name in ("fftconvolve", "lfilter")},
}


def scipy_module(name):
    return SimpleNamespace(**{key: _on_card(function) for key, function in SCIPY[name].items()})
