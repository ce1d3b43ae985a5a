"""Chains of elementwise maths, for any library `xp`."""

import math

GELU_SCALE = math.sqrt(2 / math.pi)
RADIANS = math.pi / 180


def swish(xp, x, y):
    return y * xp.sigmoid(x) + x * x


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(GELU_SCALE * (x + 0.044715 * (x * x * x))))


def haversine(xp, a, b, c, d):
    along, across = xp.sin((c - a) * (RADIANS / 2)), xp.sin((d - b) * (RADIANS / 2))
    chord = along * along + xp.cos(a * RADIANS) * xp.cos(c * RADIANS) * (across * across)
    return 12742 * xp.asin(xp.sqrt(chord))
