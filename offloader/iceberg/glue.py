"""Keeping AWS Glue's entries of the tables current, since Athena reads no other catalog.

An entry names a table's current version. Glue folds names to lower case, and Athena takes only
letters, digits and underscores, so a name with anything else gets a suffix that keeps it apart.
"""

import hashlib
import re
from typing import Any

from botocore import exceptions
from botocore.config import Config
from botocore.session import Session

from metadata.store import Store
from metadata.topics.topic import Topic, decode_topic, topic_key
from offloader.iceberg.versions import number_of
from tierlog.errors import Invalid, Unavailable
from tierlog.iceberg.metadata import Metadata
from tierlog.runtime import Blocking

_TOPIC_ID = "tierlog_topic_id"
_NAME_CHARS_MAX = 200
_TYPE_CHARS_MAX = 131_072
_SECONDS_MAX = 10
_TYPES = {"long": "bigint", "timestamptz": "timestamp"}


def database_name(prefix: str, namespace: str) -> str:
    is_plain = re.fullmatch(r"[a-z0-9]+/[a-z0-9]+", namespace)
    return f"{prefix}_{namespace.replace('/', '_') if is_plain else _marked(namespace)}"


def table_name(topic_name: str) -> str:
    return topic_name if re.fullmatch(r"[a-z0-9_]+", topic_name) else _marked(topic_name)


def _marked(name: str) -> str:
    plain = re.sub(r"[^a-z0-9]", "_", name.lower())[:_NAME_CHARS_MAX]
    return f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class Glue:
    def __init__(self, blocking: Blocking, store: Store, prefix: str) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", prefix):
            raise Invalid(f"--glue-prefix takes up to 40 of a-z, 0-9 and _, not {prefix[:50]!r}")
        config = Config(
            connect_timeout=_SECONDS_MAX,
            read_timeout=_SECONDS_MAX,
            retries={"mode": "standard", "total_max_attempts": 2},
        )
        try:
            self._glue = Session().create_client("glue", config=config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise Invalid(f"the AWS settings for Glue are wrong: {error}") from error
        self._blocking = blocking
        self._store = store
        self._prefix = prefix

    async def point(self, topic: Topic, url: str, metadata: Metadata) -> None:
        """A deleted topic loses its entry, since a later one may have its name."""
        item = await self._store.get(topic_key(topic.namespace, topic.name))
        if item and decode_topic(item).id == topic.id:
            await self._blocking(self._guarded, self._point, topic, url, metadata)
        else:
            await self.remove(topic)

    async def remove(self, topic: Topic) -> None:
        await self._blocking(self._guarded, self._remove, topic)

    def _point(self, topic: Topic, url: str, metadata: Metadata) -> None:
        database, name = database_name(self._prefix, topic.namespace), table_name(topic.name)
        columns = [{"Name": f["name"], "Type": _type(f["type"])} for f in metadata.schema.fields]
        table = {
            "Name": name,
            "TableType": "EXTERNAL_TABLE",
            "StorageDescriptor": {"Location": metadata.location, "Columns": columns},
            "Parameters": {
                "table_type": "ICEBERG",
                "metadata_location": url,
                _TOPIC_ID: topic.id,
            },
        }
        if (old := self._find(database, name)) is None:
            self._ensure_database(database)
            self._glue.create_table(DatabaseName=database, TableInput=table)
        elif _TOPIC_ID not in old.get("Parameters", {}):
            raise Invalid(f"Glue already has a table {database}.{name} that is not tierlog's")
        elif _is_behind(old["Parameters"], topic, url):
            same = {"VersionId": old["VersionId"]} if "VersionId" in old else {}
            self._glue.update_table(
                DatabaseName=database, TableInput=table, SkipArchive=True, **same
            )

    def _remove(self, topic: Topic) -> None:
        database = database_name(self._prefix, topic.namespace)
        for name in map(table_name, (topic.name, *topic.former_names)):
            old = self._find(database, name)
            if old and old.get("Parameters", {}).get(_TOPIC_ID) == topic.id:
                self._glue.delete_table(DatabaseName=database, Name=name)

    def _find(self, database: str, name: str) -> Any:
        try:
            return self._glue.get_table(DatabaseName=database, Name=name)["Table"]
        except self._glue.exceptions.EntityNotFoundException:
            return None

    def _ensure_database(self, database: str) -> None:
        try:
            self._glue.get_database(Name=database)
        except self._glue.exceptions.EntityNotFoundException:
            self._glue.create_database(DatabaseInput={"Name": database})

    def _guarded(self, work: Any, topic: Topic, *arguments: object) -> None:
        try:
            work(topic, *arguments)
        except Invalid:
            raise
        except Exception as error:  # botocore's errors have no common root.
            raise Unavailable(f"cannot update Glue for topic {topic.name!r}: {error}") from error


def _is_behind(parameters: dict[str, str], topic: Topic, url: str) -> bool:
    """Several offloaders write the entry, and a slow one must not take it back."""
    if parameters[_TOPIC_ID] != topic.id:
        return True
    known = parameters.get("metadata_location", "")
    has_moved = known.rpartition("/")[0] != url.rpartition("/")[0]
    return has_moved or (number_of(known) or 0) < (number_of(url) or 0)


def _type(kind: Any) -> str:
    """In Hive's words. They are only shown: engines take the columns from the table itself."""
    if isinstance(kind, str):
        return _TYPES.get(kind, kind.replace(" ", ""))
    if kind["type"] == "list":
        return f"array<{_type(kind['element'])}>"
    if kind["type"] == "map":
        return f"map<{_type(kind['key'])},{_type(kind['value'])}>"
    members = (f"{field['name']}:{_type(field['type'])}" for field in kind["fields"])
    return f"struct<{','.join(members)}>"[:_TYPE_CHARS_MAX]
