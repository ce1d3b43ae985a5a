"""Physical planning: how each node of an optimised plan is to run."""
