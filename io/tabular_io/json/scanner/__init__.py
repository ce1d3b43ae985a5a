"""The JSON scanner: checks the syntax, and notes each wanted value on a tape."""
