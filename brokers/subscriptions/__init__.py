"""Subscriptions: any broker takes a consumer's requests, and each partition's owner dispatches."""
