"""Internal logs, in which coordinators and subscriptions keep their state."""
