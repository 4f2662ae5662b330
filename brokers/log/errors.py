"""Why a partition refuses a batch. Nothing of a refused batch is stored."""

from tierlog.errors import Invalid, Unavailable


class TooLarge(Invalid):
    code = "too_large"


class OutOfOrderSequence(Invalid):
    code = "out_of_order_sequence"


class UnknownProducer(OutOfOrderSequence):
    code = "unknown_producer"


class StaleProducerEpoch(Invalid):
    code = "stale_producer_epoch"


class TransactionOpen(Invalid):
    code = "transaction_open"


class NoKeyIndex(Invalid):
    code = "no_key_index"


class KeyIndexNotReady(Unavailable):
    code = "key_index_not_ready"


class BacklogFull(Unavailable):
    code = "backlog_full"


class BacklogHeld(BacklogFull):
    """A client that can wait for room should do so."""

    code = "backlog_held"


class KeyUndecided(Unavailable):
    code = "key_undecided"
