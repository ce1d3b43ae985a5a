"""The physical operators of the CPU."""
