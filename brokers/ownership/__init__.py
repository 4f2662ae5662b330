"""Which broker owns which partition, and how a request reaches it."""
