"""Everything that writes the cold tier. Internal."""
