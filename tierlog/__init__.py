"""tierlog: an event log that keeps its history as Parquet in S3."""
