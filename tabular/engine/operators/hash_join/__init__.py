"""The hash join: its build and probe, its hash table and its runtime filter."""
