"""GPU kernel launches: a call's parameters, and the size of its grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabular.errors import DeviceError
from tabular.jit import Kernel, KernelCompileError
from tabular.jit.compiled import Interface
from tabular.jit.signature import Fixed, split

THREADS_IN_A_BLOCK = 256
# Enough to fill the largest card many times over. Past that, each thread takes several turns.
_MOST_BLOCKS = 1 << 16
_WORD_TYPES: dict[str, Any] = {"q": np.int64, "Q": np.uint64, "d": np.float64}


def blocks_for(size: int) -> int:
    return min(-(-size // THREADS_IN_A_BLOCK), _MOST_BLOCKS)


class Launch:
    """One call of a kernel on a device's arrays, which are instances of `array_type`.

    The compiler knows only NumPy, so in `stand_ins` each array is an empty one of its dtype.
    """

    def __init__(self, kernel: Kernel[..., None], arguments: Sequence[Any], array_type: type):
        self.kernel = kernel
        self._array_type = array_type
        self._arrays: list[Any] = []
        self._words: list[Any] = []
        pairs = list(zip(kernel.source.bind(arguments, {}), kernel.source.is_constant, strict=True))
        self.stand_ins = [x if constant else self._stand_in(x) for x, constant in pairs]
        marked = [
            Fixed(x) if constant else x
            for x, constant in zip(self.stand_ins, kernel.source.is_constant, strict=True)
        ]
        self.signature = split(marked, self._words, [])

    def parameters(self, interface: Interface) -> list[Any]:
        """An array and then its length for each array, and a 64-bit scalar for each number."""
        arrays, words = iter(self._arrays), iter(self._words)
        parameters: list[Any] = []
        for code in interface.argument_codes.replace("Pq", "P"):
            if code == "P":
                array, _, _ = next(arrays), next(words), next(words)
                parameters += array, np.int64(array.size)
            else:
                parameters.append(_WORD_TYPES[code](next(words)))
        return parameters

    def _stand_in(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple.__new__(type(argument), map(self._stand_in, argument))
        if isinstance(argument, np.ndarray):
            raise DeviceError(
                f"{self.kernel.source.name} runs on a GPU, but an array is on the cpu"
            )
        if not isinstance(argument, self._array_type):
            return argument
        array: Any = argument
        if not array.flags.c_contiguous:
            raise KernelCompileError("an array passed to a kernel must be contiguous")
        self._arrays.append(array)
        return np.empty(0, array.dtype)
