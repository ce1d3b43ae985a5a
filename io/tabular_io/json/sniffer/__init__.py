"""The JSON sniffer: whether a file is JSON, its encoding, and where its rows are."""
