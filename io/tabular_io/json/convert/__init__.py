"""Converting a tape's values into columns of known types."""
