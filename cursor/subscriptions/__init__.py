"""A subscription's state in one partition: what is acknowledged, and who gets which message."""
