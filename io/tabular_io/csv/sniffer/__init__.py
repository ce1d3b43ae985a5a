"""The CSV sniffer: the dialect and header that the start of a file shows."""
