"""The array API standard's `fft` extension, composed of the transforms along one axis."""

from __future__ import annotations

from collections.abc import Sequence

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.tensors import signal
from tabular.tensors.concatenate import roll
from tabular.tensors.conversion import DeviceLike
from tabular.tensors.creation import arange
from tabular.tensors.elementwise import conj
from tabular.tensors.from_host import as_tensor
from tabular.tensors.layout import Axes, as_axes, as_integer, as_integers
from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike

Sizes = Sequence[int] | None

_INVERSE_NORM = {"backward": "forward", "forward": "backward"}


class FourierTransforms:
    """The discrete Fourier transforms. Calling `tb.fft` itself is `tb.fft.fft`.

    `norm` says which direction divides by the number of points: "backward" or "forward", or with
    "ortho" each by its square root.

    >>> import tabular as tb
    >>> abs(tb.fft([1, 1])).tolist(), tb.fft.fftshift(tb.fft.fftfreq(4)).tolist()
    ([2.0, 0.0], [-0.5, -0.25, 0.0, 0.25])
    """

    def fft(
        self, x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        """The transform along an axis, which is first cut or padded to `n` points."""
        return signal.fft(as_tensor(x), n, axis, norm)

    __call__ = fft

    def ifft(
        self, x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        """The inverse of `fft`."""
        return signal.ifft(as_tensor(x), n, axis, norm)

    def rfft(
        self, x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        """The first `n // 2 + 1` terms of the `fft` of real numbers."""
        return signal.rfft(as_tensor(x), n, axis, norm)

    def irfft(
        self, x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        """The inverse of `rfft`. Give `n` to get back a signal of odd length."""
        return signal.irfft(as_tensor(x), n, axis, norm)

    def hfft(
        self, x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        """The real spectrum of a signal with Hermitian symmetry, from its first half."""
        return signal.irfft(conj(x), n, axis, _INVERSE_NORM.get(norm, norm))

    def ihfft(
        self, x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        """The inverse of `hfft`."""
        return conj(self.rfft(x, n, axis, _INVERSE_NORM.get(norm, norm)))

    def fftn(
        self, x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str = "backward"
    ) -> Tensor:
        """`fft` along these axes or all, which are first cut or padded to the sizes `s`."""
        x = as_tensor(x)
        for n, axis in _lines(x, s, axes):
            x = signal.fft(x, n, axis, norm)
        return x

    def ifftn(
        self, x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str = "backward"
    ) -> Tensor:
        """The inverse of `fftn`."""
        x = as_tensor(x)
        for n, axis in _lines(x, s, axes):
            x = signal.ifft(x, n, axis, norm)
        return x

    def rfftn(
        self, x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str = "backward"
    ) -> Tensor:
        """`fftn` of real numbers, with `rfft` along the last of the axes."""
        *others, last = _lines(x := as_tensor(x), s, axes)
        x = signal.rfft(x, *last, norm)
        for n, axis in others:
            x = signal.fft(x, n, axis, norm)
        return x

    def irfftn(
        self, x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: str = "backward"
    ) -> Tensor:
        """The inverse of `rfftn`."""
        *others, last = _lines(x := as_tensor(x), s, axes)
        for n, axis in others:
            x = signal.ifft(x, n, axis, norm)
        return signal.irfft(x, *last, norm)

    def fftfreq(
        self,
        n: int,
        /,
        d: float = 1.0,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
    ) -> Tensor:
        """The frequency of each term of the `fft` of `n` points that are `d` apart."""
        half = as_integer(n, "n") // 2
        cycles = arange(-half, n - half, device=device)
        return self.ifftshift(_frequencies(cycles, n, d, dtype))

    def rfftfreq(
        self,
        n: int,
        /,
        d: float = 1.0,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
    ) -> Tensor:
        """The frequency of each term of the `rfft` of `n` points that are `d` apart."""
        return _frequencies(arange(as_integer(n, "n") // 2 + 1, device=device), n, d, dtype)

    def fftshift(self, x: TensorLike, /, axes: Axes = None) -> Tensor:
        """A spectrum with frequency zero moved to the middle of these axes, or of all."""
        return _shift(as_tensor(x), axes, 1)

    def ifftshift(self, x: TensorLike, /, axes: Axes = None) -> Tensor:
        """The inverse of `fftshift`."""
        return _shift(as_tensor(x), axes, -1)


fft = FourierTransforms()


def _lines(x: Tensor, s: Sizes, axes: Axes) -> list[tuple[int | None, int]]:
    """Each axis to transform, after its number of points. A size of -1 is the axis's own."""
    sizes = None if s is None else as_integers(s, "a size")
    chosen = as_axes(range(-len(sizes), 0) if sizes and axes is None else axes, x.shape)
    if not chosen:
        raise SchemaError(f"there is no axis to transform, with shape {x.shape} and axes={axes}")
    if sizes is None:
        return [(None, axis) for axis in chosen]
    if len(sizes) != len(chosen):
        raise SchemaError(f"s={s} must have one size for each of the axes {chosen}")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, chosen, strict=True)]


def _frequencies(cycles: Tensor, n: int, d: float, dtype: DTypeLike | None) -> Tensor:
    kind = dtypes.as_dtype(dtype or dtypes.float64)
    if n < 1 or d == 0 or not kind.is_float:
        raise SchemaError(
            f"frequencies need points, a spacing and a float dtype, not n={n}, d={d} and {kind}"
        )
    return (cycles / (n * d)).astype(kind, copy=False)


def _shift(x: Tensor, axes: Axes, direction: int) -> Tensor:
    chosen = as_axes(axes, x.shape)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], chosen)
