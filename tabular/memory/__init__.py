"""The memory under tensors, and the buffers that the engine reuses."""
