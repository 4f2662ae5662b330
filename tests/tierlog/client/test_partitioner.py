from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from tierlog.api.partitioner import partition_for


@given(st.binary(max_size=40), st.integers(1, 10_000))
def test_a_key_goes_where_another_client_with_javas_hash_sends_it(key, partitions):
    assert partition_for(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions
