"""Building a new cluster from the bucket, and from whichever bookies have survived."""

from offloader.backup.restore.partitions import OFFSET_GAP
from offloader.backup.restore.plan import PRODUCER_ID_GAP
from offloader.backup.restore.restorer import Restored, Restorer

__all__ = ["OFFSET_GAP", "PRODUCER_ID_GAP", "Restored", "Restorer"]
