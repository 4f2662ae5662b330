"""What Pulsar's clients may expect. tierlog and a real Pulsar must pass the very same tests."""
