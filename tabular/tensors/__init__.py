"""Tensors whose dtype is a run-time value."""
