"""Checking, publishing and clearing away the files that a backfill has written."""
