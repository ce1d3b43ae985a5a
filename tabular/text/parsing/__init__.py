"""Kernels that read values out of text, for readers and casts to inline.

Each takes the bytes `data[start:stop]`, reads nothing outside them, and must use all of them:
spaces do not count as part of a value, so `numbers.trim` first where they are allowed.
"""
