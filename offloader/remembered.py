"""What an offloader has lately read or written, so that a seal costs no request to read it back."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class Remembered(Generic[Key, T]):
    """The least recently used go first."""

    def __init__(self, weigh: Callable[[T], int], weight_max: int) -> None:
        self._weigh = weigh
        self._room = weight_max
        self._values: OrderedDict[Key, T] = OrderedDict()

    def get(self, key: Key) -> T | None:
        if key in self._values:
            self._values.move_to_end(key)
        return self._values.get(key)

    def put(self, key: Key, value: T) -> None:
        self.pop(key)
        self._values[key] = value
        self._room -= 1 + self._weigh(value)
        while self._room < 0:
            self.pop(next(iter(self._values)))

    def pop(self, key: Key) -> T | None:
        if (value := self._values.pop(key, None)) is not None:
            self._room += 1 + self._weigh(value)
        return value
