"""Benchmarks, with their targets. Run them with `make bench`."""
