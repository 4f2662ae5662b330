"""Consumer groups: who is in one, and which positions it has committed."""
