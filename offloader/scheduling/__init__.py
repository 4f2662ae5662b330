"""Deciding which work is due, and when."""
