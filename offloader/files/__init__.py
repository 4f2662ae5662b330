"""Writing a partition's files: offload, merging, compaction and typed columns."""
