"""What operators do, whichever protocol asks, and the audit log of it."""
