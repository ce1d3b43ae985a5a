"""The sort operator: a stable ORDER BY, and top-N."""
