"""The storage server, and the protocols that replicate segments across several. Internal."""
