"""Scans: recognising files, typing them, splitting them and reading them as one table."""
