"""Keys of any type as machine words, for grouping, joining and sorting."""
