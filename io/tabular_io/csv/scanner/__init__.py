"""The CSV scanner: bytes cut into a grid of cells."""
