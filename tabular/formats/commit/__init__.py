"""Writing rows, and committing the files whole or not at all."""
