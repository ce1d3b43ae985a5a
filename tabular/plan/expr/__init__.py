"""The expression API of Python: `Expr`, its methods and its namespaces."""
