"""A deterministic simulator: the production servers on virtual time, with faults from a seed."""
