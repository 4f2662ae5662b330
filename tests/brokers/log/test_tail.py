from brokers.log.tail import Tail, TailCache
from tests.bookies.building import entry_at

BATCH_BYTES = 10_000


def filled(cache, offsets, followed=True, tail=None):
    tail = tail or Tail(cache)
    for offset in offsets:
        if followed:
            read(tail, offset)
        tail.add(entry_at(offset, bytes(BATCH_BYTES - 16)))
    return tail


def read(tail, offset, end_offset=1000, bytes_max=1 << 30):
    return [entry.first_offset for entry in tail.read(offset, end_offset, bytes_max)]


def test_a_read_stops_at_the_end_or_the_size_but_gives_one_entry():
    tail = filled(TailCache(1 << 30), range(5, 10))
    assert read(tail, 4) == []
    assert read(tail, 6, end_offset=9) == [6, 7, 8]
    assert read(tail, 6, bytes_max=2 * BATCH_BYTES) == [6, 7]
    assert read(tail, 6, bytes_max=0) == [6]


def test_the_oldest_entry_of_any_partition_goes_first():
    cache = TailCache(5 * BATCH_BYTES)
    old, new = filled(cache, range(100)), filled(cache, range(3))
    assert (read(old, 98), read(old, 99), read(new, 0)) == ([], [99], [0, 1, 2])
    assert cache.followed.size_bytes + cache.unfollowed.size_bytes <= 5 * BATCH_BYTES


def test_a_partition_that_nobody_reads_keeps_little_and_pushes_out_nothing():
    cache = TailCache(40 * BATCH_BYTES)
    wanted, unread = filled(cache, range(30)), filled(cache, range(100), followed=False)
    assert read(wanted, 0) == list(range(30))
    assert (read(unread, 95), read(unread, 96)) == ([], [96, 97, 98, 99])


def test_a_reader_is_waited_for_until_the_cache_could_no_longer_serve_it():
    cache = TailCache(40 * BATCH_BYTES)
    tail = filled(cache, [0])
    filled(cache, range(1, 30), followed=False, tail=tail)
    assert read(tail, 0) == list(range(30))
    filled(cache, range(30, 100), followed=False, tail=tail)
    assert (read(tail, 95), read(tail, 96)) == ([], [96, 97, 98, 99])
