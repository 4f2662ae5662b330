"""Partition ownership, the partition log, and one adapter per protocol. Internal."""
