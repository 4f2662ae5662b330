"""From the settings that a request names to those that a subscription has."""

from msgspec.structs import asdict, replace

from cursor.subscriptions.definition import Settings
from cursor.subscriptions.routing import ROUTING_KEY_BYTES_MAX
from tierlog.api.subscriptions import Subscribe
from tierlog.errors import AlreadyExists, Invalid
from tierlog.names import NAME_CHARS_MAX, check_name

_FIXED = ("type", "routing_keys", "headers", "match", "ack_on_delivery")
"""What is acknowledged or skipped so far would mean something else under another value."""


def settle(old: Settings | None, wanted: Subscribe, topic: str, name: str) -> Settings:
    """What the request leaves out stays as it is, or takes its default."""
    given = {key: value for key, value in asdict(wanted).items() if value is not None}
    del given["start"]
    if wanted.type == "key-shared":
        given["type"] = "key_shared"
    new = replace(old or Settings(), **given)
    for key in _FIXED if old else ():
        if getattr(new, key) != getattr(old, key):
            raise AlreadyExists(
                f"subscription {name!r} exists with {key}={getattr(old, key)!r}, which cannot "
                "change: delete it, or use another name"
            )
    if any(len(pattern.encode()) > ROUTING_KEY_BYTES_MAX for pattern in new.routing_keys):
        raise Invalid(f"a routing key may have {ROUTING_KEY_BYTES_MAX} bytes at most")
    # A share group's subscription has a limit without dead letters, until a request names either.
    named = given.keys() & {"max_deliveries", "dead_letter_topic"}
    if named and new.max_deliveries and not new.dead_letter_topic:
        new = replace(new, dead_letter_topic=f"{topic}-{name}-DLQ")
        if len(new.dead_letter_topic) > NAME_CHARS_MAX:
            raise Invalid("the names are too long to make one of them: give dead_letter_topic")
    if new.dead_letter_topic:
        check_name(new.dead_letter_topic, "dead-letter topic")
    if new.dead_letter_topic == topic:
        raise Invalid("a topic cannot be its own dead-letter topic")
    if wanted.dead_letter_topic and not new.max_deliveries:
        raise Invalid("dead_letter_topic needs max_deliveries")
    return new
