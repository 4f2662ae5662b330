"""Stores what `tierlog produce` has read, and goes on after an interruption."""
