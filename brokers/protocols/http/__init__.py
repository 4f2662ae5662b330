"""The HTTP adapter: health checks and the API under /v1."""
