"""Records of work that brokers ask of the offloaders."""
