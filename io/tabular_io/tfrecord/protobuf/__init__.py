"""The protocol buffers of Example and SequenceExample, parsed and encoded by kernels."""
