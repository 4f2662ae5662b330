"""Records about topics: their settings, partitions, schemas and subscriptions."""
