"""Records about tenants, namespaces, users, grants and the audit log."""
