"""Which rows an erasure takes, all in Arrow. Every function blocks."""

import pyarrow as pa
import pyarrow.compute as pc

from metadata.topics.dead_letters import ORIGIN_HEADER


def without(doomed: pa.Table, origins: tuple[str, ...], rows: pa.Table) -> pa.Table:
    """`doomed` has each key once, with the last offset at which it is erased."""
    found = pc.index_in(rows["key"], value_set=doomed["key"], skip_nulls=True)
    stays = pc.greater(rows["offset"], doomed["offset"].take(found)).fill_null(True)
    return rows.filter(pc.or_(stays, pc.invert(came_from(origins, rows))) if origins else stays)


def came_from(names: tuple[str, ...], rows: pa.Table, at_first: bool = False) -> pa.ChunkedArray:
    """Whether each is a dead letter that has come through one of these topics, or began there."""
    headers = pc.list_flatten(rows["headers"])
    is_origin = pc.equal(pc.struct_field(headers, "key"), ORIGIN_HEADER)
    origins = pc.struct_field(headers, "value").filter(is_origin)
    letters = pc.list_parent_indices(rows["headers"]).filter(is_origin)
    if at_first:
        firsts = pc.index_in(pc.unique(letters), value_set=letters)
        origins, letters = origins.take(firsts), letters.take(firsts)
    wanted = pa.array([name.encode() for name in names], pa.binary())
    letters = letters.filter(pc.is_in(origins, value_set=wanted))
    return pc.is_in(rows["offset"], value_set=rows["offset"].take(letters))
