"""Type inference for JSON."""
