"""The SQL binder: resolves names, and turns expressions into typed terms."""
