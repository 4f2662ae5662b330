"""The commands that talk to a running cluster, or to its stores."""
