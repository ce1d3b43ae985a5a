"""Joins on equal keys, on conditions, and on the nearest position."""
