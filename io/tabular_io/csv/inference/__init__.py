"""Type inference: what the cells of each column are, and so its type."""
