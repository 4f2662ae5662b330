"""Kafka record batches, the entries that carry them, and the per-record kernel."""
