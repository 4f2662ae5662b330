"""How a request names a topic."""

from tierlog.names import check_name

TOPIC_ID = "Topic-Id"
"""A request with this header fails if the topic's name has come to stand for another topic."""


def topic_path(name: str) -> str:
    check_name(name)
    return f"/v1/topics/{name}"


def partition_path(name: str, number: int) -> str:
    return f"{topic_path(name)}/partitions/{number}"
