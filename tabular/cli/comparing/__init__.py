"""Diffs of two tables, or of two sets of tensors."""
