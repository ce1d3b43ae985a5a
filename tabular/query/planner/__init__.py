"""The SQL planner: turns statements and their clauses into a logical plan."""
