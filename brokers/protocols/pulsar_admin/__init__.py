"""Pulsar's admin and look-up routes, on the HTTP port."""
