"""What the protocol adapters count. Each label comes from a fixed set, and never from a client."""

from collections import Counter, defaultdict

from tierlog.monitoring.families import Family, Labels, Latencies, counter, histogram

PROTOCOLS = ("kafka", "http", "pulsar")


class Meters:
    """`api` is the name of a request, or an HTTP method with its route's pattern."""

    def __init__(self) -> None:
        self._latencies: defaultdict[Labels, Latencies] = defaultdict(Latencies)
        self._errors: Counter[Labels] = Counter()
        # From 0, since Prometheus sees no increase in the first value of a series.
        self._sign_ins: Counter[Labels] = Counter({(protocol,): 0 for protocol in PROTOCOLS})
        self._connections: Counter[Labels] = Counter(self._sign_ins)

    def observe(self, protocol: str, api: str, seconds: float) -> None:
        self._latencies[protocol, api].add(seconds)

    def failed(self, protocol: str, api: str, code: str) -> None:
        """A request, or one partition's part of it. `code` is that of a TierlogError."""
        self._errors[protocol, api, code] += 1

    def sign_in_refused(self, protocol: str) -> None:
        self._sign_ins[protocol,] += 1

    def connection_refused(self, protocol: str) -> None:
        self._connections[protocol,] += 1

    def families(self) -> list[Family]:
        return [
            histogram(
                "tierlog_request_seconds",
                "Histogram of the time from a request's start to its reply, long polls included.",
                self._latencies,
                *("protocol", "api"),
            ),
            counter(
                "tierlog_request_errors_total",
                "Requests, or partitions in them, that were answered with an error.",
                self._errors,
                *("protocol", "api", "code"),
            ),
            counter(
                "tierlog_sign_ins_refused_total",
                "Wrong or expired credentials.",
                self._sign_ins,
                "protocol",
            ),
            counter(
                "tierlog_connections_refused_total",
                "Connections past --connections-max.",
                self._connections,
                "protocol",
            ),
        ]
