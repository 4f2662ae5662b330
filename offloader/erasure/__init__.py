"""Erasing a key from the bucket, the bookies and the brokers."""
