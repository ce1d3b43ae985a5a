"""The JSON sniffer: whether a file is JSON, and where its rows are."""
