"""Runs a plan: batches stream through pipelines on the thread pool."""
