"""The bookie: it answers requests from its journal, and looks after that journal."""
