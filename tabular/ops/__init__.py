"""Every numeric operation, defined once; graphs of them; and a graph written out as a kernel."""
