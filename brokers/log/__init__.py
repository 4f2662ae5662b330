"""The partition log, which knows no protocol."""
