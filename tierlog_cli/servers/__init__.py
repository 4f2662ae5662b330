"""The commands that run servers, and the life of a server process."""
