"""A schema registry that speaks Confluent's API, and the check of values against it."""
