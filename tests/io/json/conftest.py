from tests.io.json.support import read, write

__all__ = ["read", "write"]
