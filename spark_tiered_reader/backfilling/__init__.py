"""A DataFrame into a topic as finished Parquet files, which pass no broker and no bookie."""
