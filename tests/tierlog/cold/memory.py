"""A backend in memory, with no randomness and no threads, for the simulator and for tests."""

import hashlib
import itertools

from tierlog.cold.backend import MissingObject, OldVersion, Upload, Versioned
from tierlog.cold.layout import is_plug
from tierlog.errors import Unavailable


class MemoryBackend:
    url = location = "memory://cold"

    def __init__(self):
        self.objects = {}
        self.uploads = {}
        self.versioned = False
        self.deleted = {}
        """If versioned: the last bytes of each deleted object, by its OldVersion."""
        self._ids = itertools.count()

    def is_at(self, locations):
        return self.location in locations

    def get(self, key, known_version=""):
        if key not in self.objects:
            return None
        version = self._version(key)
        return Versioned(b"" if version == known_version else self.objects[key], version)

    def get_range(self, key, start, length):
        if key not in self.objects:
            raise MissingObject(f"{self.url}/{key} is missing")
        return self.objects[key][start : start + length]

    def put(self, key, data):
        self.objects[key] = bytes(data)

    def put_if(self, key, data, version):
        if self._version(key) != version:
            return None
        self.put(key, data)
        return self._version(key)

    def start_upload(self, key):
        upload = Upload(key, str(next(self._ids)))
        self.uploads[upload] = {}
        return upload

    def put_part(self, upload, number, data):
        self._parts(upload)[str(number)] = data
        return str(number)

    def finish_upload(self, upload, receipts):
        parts = self._parts(upload)
        self.put(upload.key, b"".join(parts[receipt] for receipt in receipts))
        del self.uploads[upload]

    def abort_upload(self, upload):
        self.uploads.pop(upload, None)

    def list_uploads(self, prefix):
        return [upload for upload in self.uploads if upload.key.startswith(prefix)]

    def list_keys(self, prefix):
        return sorted(key for key in self._listed() if key.startswith(prefix))

    def list_range(self, prefix, first_name, end_name):
        return sorted(k for k in self._listed() if prefix + first_name < k < prefix + end_name)

    def list_folders(self, prefix):
        rests = (key.removeprefix(prefix) for key in self.list_keys(prefix))
        return sorted({rest.partition("/")[0] for rest in rests if "/" in rest})

    def delete(self, keys):
        for key in keys:
            data = self.objects.pop(key, None)
            if self.versioned and data is not None:
                self.deleted[OldVersion(key, str(next(self._ids)))] = data

    def list_deleted(self, prefix):
        return [version for version in self.deleted if version.key.startswith(prefix)]

    def destroy(self, versions):
        for version in versions:
            self.deleted.pop(version, None)

    def _listed(self):
        return (key for key, data in self.objects.items() if not is_plug(key, len(data)))

    def _version(self, key):
        return hashlib.sha256(self.objects[key]).hexdigest() if key in self.objects else None

    def _parts(self, upload):
        if upload not in self.uploads:
            raise Unavailable(f"cannot write {self.url}/{upload.key}: NoSuchUpload")
        return self.uploads[upload]
