"""The coordinators of consumer groups and of transactions, and the logs that hold their state."""
