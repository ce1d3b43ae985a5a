"""The window functions that are not aggregates. `definition.py` says what a declaration holds."""
