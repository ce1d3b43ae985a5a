"""The GPU engine: operators for any device, on `grid` kernels and its array namespace."""
