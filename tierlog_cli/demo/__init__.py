"""`tierlog demo`."""
