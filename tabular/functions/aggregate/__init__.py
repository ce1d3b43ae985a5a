"""Aggregate functions. `definition.py` says what a declaration holds."""
