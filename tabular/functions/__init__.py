"""Scalar, aggregate and window functions, each declared once with its properties."""
