"""Dividing rows into parts that can be worked on apart: on disk, or on other machines."""
