"""The data loader behind `batches`: reading a share of the rows, shuffling, and resuming."""
