"""Out-of-core execution: operators that spill to disk to stay within a memory limit."""
