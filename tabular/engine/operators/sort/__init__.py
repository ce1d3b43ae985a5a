"""Stable sorting, and the first rows of a sort."""
