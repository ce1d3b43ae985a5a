"""Converting between features and columns."""
