"""Searching stored bytes for what should have been erased, also where they are compressed."""

import base64
import contextlib
import io
import re

import pyarrow as pa
import pyarrow.parquet as pq

from bookies.journal.commits import file_number, layout_of
from bookies.journal.state import StateFile
from tierlog.records.plain import decode_batches


def decoded_object(data):
    """Its bytes, the batches of a log's copy, and of Parquet every value and statistic."""
    parts = [bytes(data)]
    if copied := re.search(rb'"batches":"([^"]*)"', data):
        parts.append(base64.b64decode(copied[1]))
    if data[-4:] == b"PAR1":
        with contextlib.suppress(pa.ArrowException, OSError):
            file = pq.ParquetFile(io.BytesIO(data))
            rows = file.read(use_threads=False).to_pylist()
            parts.append(repr((rows, file.metadata.to_dict())).encode())
    return b"\n".join(parts)


def decoded_disk(disk):
    """Each file of a bookie by name: its bytes, and the records of its entries, dead or not."""
    state, files = StateFile(_Unsettled(disk)).load(), {}
    for name, size in disk.sizes().items():
        [data] = disk.read(name, [(0, size)])
        number = file_number(name)
        commits = layout_of(state, number).commits(memoryview(data)) if number and state else ()
        batches = [entry.batches for commit in commits for _, entry, _ in commit.entries]
        files[name] = data + repr([decode_batches(each) for each in batches]).encode()
    return files


def holding(places, *texts):
    """The names of the places with any of the texts."""
    return sorted(name for name, data in places.items() if any(text in data for text in texts))


class FolderFiles:
    """A running bookie's folder, read without its lock."""

    def __init__(self, path):
        self._files = {}
        for file in path.iterdir():
            with contextlib.suppress(FileNotFoundError):
                self._files[file.name] = file.read_bytes()

    def sizes(self):
        return {name: len(data) for name, data in self._files.items()}

    def read(self, name, spans):
        return [self._files[name][position : position + length] for position, length in spans]


class _Unsettled:
    """A search must not sync anything."""

    def __init__(self, disk):
        self.sizes, self.read = disk.sizes, disk.read

    def settle(self, name):
        pass
