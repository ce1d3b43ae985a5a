"""ONNX models: running one on tensors or columns, and saving a traced function as one."""
