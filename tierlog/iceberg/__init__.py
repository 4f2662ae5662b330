"""What the offloader writes and a broker reads of a topic's Iceberg table."""
