"""Aggregation: a partial state for each group and thread, and a merge."""
