"""The execution engine: physical planning, operators, and the executors that drive them."""
