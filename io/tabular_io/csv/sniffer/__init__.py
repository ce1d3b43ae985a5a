"""The CSV sniffer: the encoding, dialect and header that the start of a file shows."""
