"""`frozen`: an immutable dataclass that takes a tenth of the time to define.

`dataclass(frozen=True)` compiles up to six methods for each class, and for the classes that a short
query imports that is a tenth of its process. These methods are written once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(eq: bool = True) -> Callable[[type[T]], type[T]]:
    """As `dataclass(frozen=True)`. A subclass that adds fields needs this decorator too."""

    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would make one, slowly
        dataclass(cls, init=False, repr=False, eq=False)
        methods: dict[str, Any] = {"__setattr__": _refuse, "__delattr__": _refuse}
        methods |= {"__init__": _initialiser(cls), "__repr__": _describe}
        methods |= {"__eq__": _equals, "__hash__": _hash} if eq else {}
        for name in methods.keys() - vars(cls).keys():
            setattr(cls, name, methods[name])
        return cls

    return define


def _initialiser(cls: Any) -> Callable[..., None]:
    parts: tuple[Any, ...] = fields(cls)
    names, finishes = [part.name for part in parts], hasattr(cls, "__post_init__")

    def initialise(self: Any, *values: Any, **named: Any) -> None:
        state = self.__dict__
        state.update(zip(names, values, strict=False))
        for part in parts[len(values) :]:
            value = named.pop(part.name, part.default)
            if value is MISSING and part.default_factory is MISSING:
                raise TypeError(f"{cls.__name__} needs {part.name!r}")
            state[part.name] = part.default_factory() if value is MISSING else value
        if named or len(values) > len(names):
            raise TypeError(f"{cls.__name__} takes ({', '.join(names)})")
        if finishes:
            self.__post_init__()

    return initialise


def _refuse(self: Any, name: str, *_: Any) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")


def _describe(self: Any) -> str:
    shown = (f"{part.name}={getattr(self, part.name)!r}" for part in fields(self) if part.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _compared(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, part.name) for part in fields(self) if part.compare])


def _equals(self: Any, other: Any) -> Any:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_compared(self))
