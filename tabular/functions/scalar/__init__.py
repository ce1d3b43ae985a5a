"""Scalar functions on whole columns: casts, text, time, decimals, lists and structs."""
