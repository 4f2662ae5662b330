"""Building a new cluster from the bucket, and from whichever bookies have survived."""

from metadata.cluster.identity import PRODUCER_ID_GAP
from metadata.topics.partitions import OFFSET_GAP
from offloader.backup.restore.restorer import Restored, Restorer

__all__ = ["OFFSET_GAP", "PRODUCER_ID_GAP", "Restored", "Restorer"]
