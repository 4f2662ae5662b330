"""The broker's memory budget."""
