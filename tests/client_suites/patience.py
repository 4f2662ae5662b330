"""No server is killed here, and the suites can keep a small machine very busy."""

LONG_LEASE = ("--lease-seconds", 60)
LONG_LEASES = dict.fromkeys(["broker_flags", "bookie_flags", "offloader_flags"], LONG_LEASE)
