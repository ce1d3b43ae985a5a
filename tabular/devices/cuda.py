"""NVIDIA GPUs: the only module that imports CuPy. Kernels reach it as PTX, with no nvcc."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices.launching import THREADS_IN_A_BLOCK, Launch, blocks_for
from tabular.devices.protocol import Device
from tabular.dtypes import DType
from tabular.errors import DeviceError
from tabular.jit import Array, Kernel
from tabular.jit.compiled import FAULT_WORDS, Interface

#: By compute capability. The driver compiles the PTX of an older architecture for a newer card.
ARCHITECTURES = {75: "sm_75", 90: "sm_90"}

_HELD_AS_BITS = {
    dtypes.bfloat16: dtypes.uint16,
    dtypes.float8_e4m3fn: dtypes.uint8,
    dtypes.float8_e5m2: dtypes.uint8,
}


def open_device(number: int) -> CudaDevice:
    """The entry point."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            f"cuda needs CuPy, which cannot be imported ({str(error).strip()}); in a clone of "
            "tabular, run pip install '.[cuda12]' or '.[cuda13]', for the CUDA version that "
            "nvidia-smi shows"
        ) from error
    return CudaDevice(cupy, number)


class CudaDevice(Device[Any]):
    """One card. Its arrays are CuPy's, with bfloat16 and float8 as unsigned integers."""

    kind = "cuda"

    def __init__(self, cupy: Any, number: int) -> None:
        self.name = f"{self.kind}:{number}"
        self._cupy, self._number = cupy, number
        self._check_present()
        with self.active():
            self._card = cupy.cuda.runtime.getDeviceProperties(number)
        capability = 10 * self._card["major"] + self._card["minor"]
        if capability < min(ARCHITECTURES):
            raise DeviceError(
                f"{self.name} ({self.description}) is too old: compute capability "
                f"{min(ARCHITECTURES) / 10} is the least; use another card, or device='cpu'"
            )
        self.architecture = ARCHITECTURES[max(x for x in ARCHITECTURES if x <= capability)]
        self._loaded: dict[tuple[Any, ...], tuple[Any, Interface]] = {}

    def _check_present(self) -> None:
        cupy = self._cupy
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise DeviceError(
                f"CuPy finds no GPU ({error}); install an NVIDIA driver that is new enough for "
                "this CuPy and check that nvidia-smi lists the card, or use device='cpu'"
            ) from error
        if self._number >= count:
            there = ", ".join(f"'{self.kind}:{number}'" for number in range(count)) or "'cpu'"
            raise DeviceError(f"there is no {self.name}; use {there}")

    @property
    def description(self) -> str:
        card = self._card
        return (
            f"{card['name'].decode(errors='replace')}, {card['totalGlobalMem'] / 2**30:.1f} GiB, "
            f"compute capability {card['major']}.{card['minor']}"
        )

    @property
    def namespace(self) -> Any:
        return self._cupy

    def scipy(self, module: str) -> Any:
        return import_module(f"cupyx.scipy.{module}")

    @contextmanager
    def active(self) -> Iterator[None]:
        cupy = self._cupy
        try:
            with cupy.cuda.Device(self._number):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceError(
                f"{self.name} is out of memory ({error}); free what is on it, work on fewer "
                "rows at a time, or use device='cpu'"
            ) from None
        except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            raise DeviceError(
                f"{self.name} failed ({error}); check it with nvidia-smi, or use device='cpu'"
            ) from error
        except ImportError as error:  # CuPy loads each of NVIDIA's libraries when it first needs it
            raise DeviceError(
                f"CuPy lacks a library ({error}); in a clone of tabular, "
                "pip install '.[cuda12]' or '.[cuda13]' brings them all"
            ) from error

    def allocate(self, nbytes: int) -> Any:
        cupy = self._cupy
        with self.active():
            return cupy.empty(nbytes, np.uint8)

    def copy_from_host(self, source: Array, target: Any) -> None:
        with self.active():
            target.set(source)

    def copy_to_host(self, source: Any, target: Array) -> None:
        with self.active():
            source.get(out=target)

    def view(
        self,
        buffer: Any,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int,
        writable: bool,
    ) -> Any:
        cupy, size = self._cupy, dtype.itemsize
        first = buffer.data if 0 in shape else buffer.data + offset * size
        held = _HELD_AS_BITS.get(dtype, dtype).numpy
        return cupy.ndarray(shape, held, first, tuple([size * step for step in strides]))

    def _borrow(self, source: Any) -> Any:
        cupy = self._cupy
        with self.active():
            if hasattr(source, "__dlpack__"):
                return cupy.from_dlpack(source)
            address = source.__cuda_array_interface__["data"][0]
            number = cupy.cuda.runtime.pointerGetAttributes(address).device if address else None
            if number not in (None, self._number):
                there = f"{self.kind}:{number}"
                raise DeviceError(f"this array is on {there}, not {self}; pass device={there!r}")
            return cupy.asarray(source)

    def _bytes_under(self, array: Any, start: int, nbytes: int) -> Any:
        cupy = self._cupy
        return cupy.ndarray((nbytes,), np.uint8, array.data + start)

    def launch(self, kernel: Kernel[..., None], size: int, *arguments: Any, cost: int = 1) -> None:
        if size <= 0:
            return
        cupy = self._cupy
        launch = Launch(kernel, (0, size, *arguments), cupy.ndarray)
        with self.active():
            if (key := (kernel, launch.signature)) not in self._loaded:
                self._loaded[key] = self._load(launch)
            function, interface = self._loaded[key]
            # Reading a report waits for the card, so only a kernel that can fail gets one.
            report = cupy.zeros(FAULT_WORDS, np.int64) if interface.faults else None
            parameters = (*launch.parameters(interface), report)
            function((blocks_for(size),), (THREADS_IN_A_BLOCK,), parameters)
            if report is not None and (words := report.tolist())[0]:
                raise interface.fault(*words)

    def _load(self, launch: Launch) -> tuple[Any, Interface]:
        cupy, ptx = self._cupy, launch.kernel.ptx(self.architecture, *launch.stand_ins)
        with tempfile.TemporaryDirectory() as folder:
            # CuPy takes PTX only from a file, and remembers a module by its path.
            path = Path(folder, f"{hashlib.sha256(ptx.text.encode()).hexdigest()}.ptx")
            path.write_text(ptx.text)
            function = cupy.RawModule(path=str(path)).get_function(ptx.symbol)
            function.compile()
        return function, ptx.interface
