"""Kernels that read values out of text, for readers and casts to inline.

Each takes the bytes `data[start:stop]` and must use all of them: spaces do not count as part of a
value, so `number_lexer.trim` first where they are allowed. Only `fast_numbers` reads outside them.
"""
