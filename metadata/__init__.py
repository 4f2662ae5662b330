"""The metadata store, on etcd or SQLite, and the typed records kept in it. Internal."""
