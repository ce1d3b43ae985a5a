"""Lexers and formatters of numbers, dates and JSON, shared by casts, readers and writers."""
