"""The Kafka protocol. `apis.py` lists the requests, and each has a file of its own."""
