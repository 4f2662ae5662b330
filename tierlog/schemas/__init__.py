"""Avro, JSON Schema and Protobuf: from registered schemas to typed columns."""
