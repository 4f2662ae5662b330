"""Compaction's work on keys, all in Arrow. Every function blocks."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.cold.encoder import is_tombstone

NO_KEYS = pa.table({"key": pa.array([], pa.binary()), "offset": pa.array([], pa.int64())})
_HASHED_ROW_BYTES = 32


def weight_bytes(rows: pa.Table) -> int:
    return int(rows.nbytes + rows.num_rows * _HASHED_ROW_BYTES)


def latest_offsets(parts: Sequence[pa.Table]) -> pa.Table:
    """Each key once, with its highest offset."""
    rows = pa.concat_tables(
        [part.select(NO_KEYS.column_names).cast(NO_KEYS.schema) for part in parts]
    )
    latest = rows.drop_null().group_by("key", use_threads=False).aggregate([("offset", "max")])
    return pa.table({"key": latest["key"], "offset": latest["offset_max"]}).combine_chunks()


def mark_expired(rows: pa.Table, horizon_offset: int) -> pa.Table:
    """In place of the values, if they were read: whether the row is a tombstone that may go."""
    if "value" not in rows.column_names:
        return rows.append_column("expired", pa.repeat(False, rows.num_rows))
    expired = pc.and_(is_tombstone(rows), pc.less(rows["offset"], horizon_offset))
    return rows.drop_columns("value").append_column("expired", expired)


def rows_to_keep(parts: Sequence[pa.Table], latest: pa.Table) -> pa.Array:
    """A flag for each row. One without a key always stays."""
    rows = pa.concat_tables(parts)
    found = pc.index_in(rows["key"], value_set=latest["key"], skip_nulls=True)
    outdated = pc.less(rows["offset"], latest["offset"].take(found)).fill_null(False)
    return pc.invert(pc.or_(outdated, rows["expired"])).combine_chunks()
