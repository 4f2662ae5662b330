"""The tierlog command, which wires the parts together. Internal."""
