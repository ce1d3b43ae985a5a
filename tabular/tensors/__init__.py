"""Tensors whose dtype is a run-time value.

`Tensor`'s methods call functions that make tensors, and columns need `Tensor` at start-up but none
of those. So a submodule is an attribute that loads at first use (PEP 562).
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if not TYPE_CHECKING:  # or a type checker would accept any attribute

    def __getattr__(name: str) -> object:
        if not name.isidentifier() or not find_spec(f"{__name__}.{name}"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
