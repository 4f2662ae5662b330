"""The schema registry, and the check of values against it."""
