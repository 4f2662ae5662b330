"""What clients and servers share: the HTTP API's messages, its errors, and the partitioner."""
