"""`Frame` and `LazyFrame`, and the functions that make them."""
