"""Each topic's files as an Iceberg table."""
