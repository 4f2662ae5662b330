"""Pulsar's messages as ordinary records, and records as Pulsar's messages."""
