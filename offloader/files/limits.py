"""How large a file may get. Retention drops whole files, so it must be able to do so in steps."""

import sys
from typing import NamedTuple

from metadata.topics.settings import UNLIMITED, TopicSettings
from offloader.config import OffloaderConfig

RETENTION_STEPS = 10


class FileLimits(NamedTuple):
    size_bytes: int
    span_ms: int
    """From its first arrival to its last."""


def file_limits(settings: TopicSettings, config: OffloaderConfig) -> FileLimits:
    def step(limit: int) -> int:
        return limit // RETENTION_STEPS if settings.expires and limit != UNLIMITED else sys.maxsize

    return FileLimits(
        min(config.file_bytes, step(settings.retention_bytes)), step(settings.retention_ms)
    )
