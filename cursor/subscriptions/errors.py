"""Why a subscription refuses a consumer."""

from tierlog.errors import AlreadyExists, Invalid, NotFound


class UnknownSubscription(NotFound):
    code = "unknown_subscription"

    @classmethod
    def named(cls, name: str) -> "UnknownSubscription":
        return cls(f"the topic has no subscription {name!r}")


class SubscriptionBusy(AlreadyExists):
    code = "subscription_busy"


class KeysTaken(Invalid):
    code = "keys_taken"


class ConsumerClosed(Invalid):
    code = "consumer_closed"


class StaleEpoch(Invalid):
    code = "stale_epoch"


class NotAcquired(Invalid):
    code = "not_acquired"


class NoShareSession(Invalid):
    code = "no_share_session"


class WrongSessionEpoch(Invalid):
    code = "wrong_session_epoch"


class ShareSessionsFull(Invalid):
    code = "share_sessions_full"
