"""Mirrors: copying another cluster's topics at their own offsets."""
