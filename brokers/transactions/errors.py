"""Why a transaction's coordinator refuses a request."""

from tierlog.errors import Invalid, NotFound, Unavailable


class ProducerFenced(Invalid):
    code = "producer_fenced"


class UnknownTransaction(NotFound):
    """The producer id does not belong to the transactional id, or either has expired."""

    code = "unknown_transaction"


class InvalidTransactionState(Invalid):
    code = "invalid_transaction_state"


class InvalidTransactionTimeout(Invalid):
    code = "invalid_transaction_timeout"


class TransactionEnding(Unavailable):
    """The producer's last transaction is decided, and its markers are still being written."""

    code = "transaction_ending"
