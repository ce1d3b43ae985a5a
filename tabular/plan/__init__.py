"""Expressions, the logical plan that they go into, and the passes that improve it."""
