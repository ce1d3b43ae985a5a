"""How files become tables and back: the `Format` protocol, and all that formats have in common."""
