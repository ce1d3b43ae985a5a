"""Converting cells into columns of known types."""
