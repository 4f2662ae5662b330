"""A disk in memory that forgets unsynced writes when the power fails."""

import errno
import os

from bookies.journal.disk import BLOCK_BYTES, whole_blocks


class PowerLost(BaseException):
    """Ends the blocking call during which the power failed."""


class Disk:
    def __init__(self, random):
        self.files = {}
        """What is stored. Reads also see the unsynced writes."""
        self.capacity_bytes = 1 << 40
        self.failing_syncs = 0
        self.before_sync = None
        self._random = random
        self._unsynced = {}

    def lose_power(self):
        for name in list(self._unsynced):
            self._store_some(name)

    def snapshot(self):
        """A disk with what this one has stored by now."""
        copy = Disk(self._random)
        copy.files = {name: bytearray(data) for name, data in self.files.items()}
        return copy

    def flip_byte(self, name, position):
        self.files[name][position] ^= 1 << self._random.randrange(8)

    def find(self, text):
        """The name and position of each stored copy."""
        return [(name, at) for name, data in self.files.items() if (at := data.find(text)) >= 0]

    def sizes(self):
        return {name: len(self._visible(name)) for name in self.files}

    def open(self, name):
        self.files.setdefault(name, bytearray())
        return _File(self, name)

    def settle(self, name):
        for position, data in self._unsynced.pop(name, ()):
            _put(self.files[name], position, data)

    def read(self, name, spans):
        if name not in self.files:
            raise _error(errno.ENOENT)
        data = self._visible(name)
        return [bytes(data[position : position + length]) for position, length in spans]

    def delete(self, name):
        self.files.pop(name, None)
        self._unsynced.pop(name, None)

    def rename(self, name, new_name):
        if name not in self.files:
            raise _error(errno.ENOENT)
        assert name not in self._unsynced
        self.delete(new_name)
        self.files[new_name] = self.files.pop(name)

    def cut(self, name, size_bytes):
        if name not in self.files:
            raise _error(errno.ENOENT)
        self.sync(name)
        del self.files[name][size_bytes:]

    def free_bytes(self):
        return max(self.capacity_bytes - sum(map(len, self.files.values())), 0)

    def close(self):
        pass

    def write(self, name, position, parts):
        data = b"".join(parts)
        data = data.ljust(whole_blocks(len(data)), b"\0")
        if position + len(data) - len(self.files[name]) > self.free_bytes():
            raise _error(errno.ENOSPC)
        self._unsynced.setdefault(name, []).append((position, data))

    def sync(self, name):
        if self.before_sync:
            self.before_sync()
        if self.failing_syncs:
            self.failing_syncs -= 1
            self._store_some(name)
            raise _error(errno.EIO)
        self.settle(name)

    def _visible(self, name):
        if name not in self._unsynced:
            return self.files[name]
        data = bytearray(self.files[name])
        for position, written in self._unsynced[name]:
            _put(data, position, written)
        return data

    def _store_some(self, name):
        """Each block of an unsynced write is stored, lost, or stored up to some byte."""
        share = self._random.choice((0, 0, 0.5, 1))
        for position, data in self._unsynced.pop(name, ()):
            for at in range(0, len(data), BLOCK_BYTES):
                if self._random.random() < share:
                    length = self._random.choice((BLOCK_BYTES, self._random.randrange(300)))
                    _put(self.files[name], position + at, data[at : at + length])


class _File:
    def __init__(self, disk, name):
        self._disk = disk
        self._name = name

    def write(self, position, parts):
        self._disk.write(self._name, position, parts)

    def sync(self):
        self._disk.sync(self._name)

    def submit(self, position, parts, done):
        return False

    def reserve(self, size_bytes):
        file = self._disk.files[self._name]
        file.extend(bytes(min(max(size_bytes - len(file), 0), self._disk.free_bytes())))

    def close(self):
        pass


def _put(file, position, data):
    file.extend(bytes(max(position - len(file), 0)))
    file[position : position + len(data)] = data


def _error(number):
    return OSError(number, os.strerror(number))
