"""How the rows of `write` reach the brokers."""
