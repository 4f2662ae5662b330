"""Pulsar's schemas: how they are compared, and what stands for them in the registry."""
