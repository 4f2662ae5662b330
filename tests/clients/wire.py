"""Single requests, for what no client library lets a test say or see."""

import socket
import struct

from kafka.protocol.consumer import FetchRequest

from tierlog.records.batch import split
from tierlog.runtime.network import split_address


def ask(address, request_type, version, **fields):
    request = request_type(version=version, **fields)
    request.with_header(correlation_id=1, client_id="wire")
    with socket.create_connection(split_address(address), timeout=60) as link:
        link.sendall(request.encode(header=True, framed=True))
        with link.makefile("rb") as stream:
            if not (size := stream.read(4)):
                raise ConnectionResetError(f"{address} hung up")
            reply = stream.read(*struct.unpack(">i", size))
    return request.header.get_response_class().decode(reply, version=version, header=True)


def batch_headers(address, topic, end_offset):
    """Of partition 0, as they are stored."""
    headers, offset = [], 0
    while offset < end_offset:
        wanted = FetchRequest.FetchTopic.FetchPartition(
            partition=0, fetch_offset=offset, partition_max_bytes=1 << 24
        )
        topics = [FetchRequest.FetchTopic(topic=topic, partitions=[wanted])]
        fetched = (
            ask(address, FetchRequest, 11, topics=topics, max_bytes=1 << 24)
            .responses[0]
            .partitions[0]
        )
        assert fetched.error_code == 0
        headers += (header for header, _ in split(fetched.records))
        offset = headers[-1].base_offset + headers[-1].span
    return headers
