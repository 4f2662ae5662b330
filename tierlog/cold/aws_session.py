"""A botocore session that keeps only what S3 needs of the descriptions of all of AWS."""

import gzip
import json
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader
from botocore.session import Session

_SERVICES = ("s3", "sts", "portal.sso", "oidc", "signin")
"""S3, and those that hand out credentials, by their names in botocore's list of endpoints."""


def lean_session() -> Any:
    session = Session()
    session.get_component("data_loader").file_loader = _LeanLoader()
    return session


class _LeanLoader(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        for suffix, unpack in ((".json", bytes), (".json.gz", gzip.decompress)):
            if (path := Path(file_path + suffix)).is_file():
                return json.loads(unpack(path.read_bytes()), object_hook=_trimmed)
        return super().load_file(file_path)


def _trimmed(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(part.get("documentation"), str):
        part["documentation"] = ""
    if "partition" in part and (services := part.get("services")):
        part["services"] = {name: services[name] for name in _SERVICES if name in services}
    return part
