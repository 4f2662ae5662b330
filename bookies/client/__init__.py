"""Writing, reading, recovering and placing segments, for brokers and offloaders."""
