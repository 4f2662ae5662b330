"""The registry's refusals, under the numbers that Confluent's clients know."""

from enum import IntEnum

from tierlog.errors import Invalid


class Code(IntEnum):
    """The first three digits are the HTTP status."""

    BAD_REQUEST = 400
    UNAUTHORIZED = 401
    NO_ROUTE = 404
    INCOMPATIBLE = 409
    FORBIDDEN = 40301
    NO_SUBJECT = 40401
    NO_VERSION = 40402
    NO_SCHEMA = 40403
    SUBJECT_ALREADY_DELETED = 40404
    SUBJECT_NOT_DELETED = 40405
    VERSION_ALREADY_DELETED = 40406
    VERSION_NOT_DELETED = 40407
    NO_SUBJECT_LEVEL = 40408
    NO_SUBJECT_MODE = 40409
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_LEVEL = 42203
    INVALID_MODE = 42204
    NOT_PERMITTED = 42205
    REFERENCED = 42206
    INVALID_SUBJECT = 42208
    STORE_FAILED = 50001

    @property
    def status(self) -> int:
        return int(str(self.value)[:3])


class Refusal(Invalid):
    def __init__(self, number: Code, message: str) -> None:
        super().__init__(message)
        self.number = number


class Clash(Refusal):
    """An imported id or version already stands for another schema."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.NOT_PERMITTED, message)
