"""Read tierlog topics with PySpark."""
