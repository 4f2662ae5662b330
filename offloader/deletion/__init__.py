"""Retention, the sweep, and purging deleted topics and namespaces."""
