"""Consumer positions, as state machines that do no I/O. Internal."""
