"""Type inference: how the records use each feature, and so its column's name and type."""
