"""How two tables, or two sets of tensors, differ."""
