"""Pipelines: the executor that streams morsels through operators, and its expressions."""
