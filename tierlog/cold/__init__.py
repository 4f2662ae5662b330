"""The cold tier's layout: object stores, manifests, Parquet files and replay."""
