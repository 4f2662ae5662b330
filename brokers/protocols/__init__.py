"""One adapter for each protocol. An adapter only translates."""
