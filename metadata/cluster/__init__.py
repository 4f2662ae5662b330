"""Records about the cluster: its identity, its servers, its clock and its object store."""
