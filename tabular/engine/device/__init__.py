"""Runs a plan on any device, with `grid` kernels and the device's array namespace."""
