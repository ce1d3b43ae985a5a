"""The ways in which rows leave for other libraries."""

from __future__ import annotations

from tabular.frame.base import FrameBase


class Exports(FrameBase):
    """What `Frame` and `LazyFrame` can both hand over."""


class FrameExports(Exports):
    """What only rows in memory can."""
