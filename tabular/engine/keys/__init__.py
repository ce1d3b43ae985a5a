"""Key normalisation and hashing: keys of any type as words, for grouping, joining and sorting."""
