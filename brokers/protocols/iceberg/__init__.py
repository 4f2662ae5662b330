"""Iceberg's REST catalog, read-only: a warehouse is a tenant, and a table is a topic."""
