"""Plotting: the engine reduces a query to a `Chart`, which matplotlib or plotext then draws."""
