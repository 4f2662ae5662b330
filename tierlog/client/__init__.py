"""The client side of the HTTP API. It never loads the kernel."""
