"""The SQL parser: from text to a sqlglot tree that holds only what we understand."""
