"""Copies of the metadata in the bucket, and verifying, rebuilding and restoring from it."""
