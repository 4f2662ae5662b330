"""The append-only store in which a bookie keeps all its segments."""
