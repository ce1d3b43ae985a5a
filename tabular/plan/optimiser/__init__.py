"""The logical optimiser's passes. `engine.physical.planner` runs them, in order."""
