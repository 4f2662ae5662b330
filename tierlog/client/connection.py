"""Blocking calls to the HTTP API of any of several brokers."""

import http.client
import select
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import SplitResult, urlencode, urlsplit

import msgspec

from tierlog.client.messages import Failure
from tierlog.errors import Invalid, NotFound, OutcomeUnknown, TierlogError, Unavailable
from tierlog.names import DEFAULT_NAMESPACE, check_name, check_namespace

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8080"
JSON = "application/json"
CONNECT_SECONDS_MAX = 5
_PAUSE_SECONDS_MIN = 0.05
_PAUSE_SECONDS_MAX = 1.0
_FAMILIES = {404: NotFound, 503: Unavailable, 504: OutcomeUnknown}

Query = Mapping[str, object]


class Unreachable(Unavailable):
    """No connection could be made, so nothing was sent."""

    code = "unreachable"


def topic_path(name: str) -> str:
    check_name(name)
    return f"/v1/topics/{name}"


def partition_path(name: str, number: int) -> str:
    return f"{topic_path(name)}/partitions/{number}"


class Connection:
    """For one thread at a time. A copy or a pickle has the settings, and connects afresh."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        namespace: str = DEFAULT_NAMESPACE,
        token: str | None = None,
        ca_file: str | None = None,
    ) -> None:
        """`url` may list several brokers, with commas."""
        check_namespace(namespace)
        if token and not (token.isascii() and token.isprintable()):
            raise Invalid("a token is printable ASCII, without line breaks")
        self.url, self.namespace, self._token, self._ca_file = url, namespace, token, ca_file
        self._brokers = [_parse_url(part.strip()) for part in url.split(",")]
        self._link: http.client.HTTPConnection | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.url, self.namespace, self._token, self._ca_file)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        content_type: str = JSON,
        seconds: float = 60,
    ) -> bytes:
        """Send once, to the first broker that can be reached. Raises the reply's error."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        parameters = urlencode({"namespace": self.namespace, **given})
        headers = {} if body is None else {"Content-Type": content_type}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        link, broker = self._connect(), self._brokers[0]
        in_doubt = Unavailable if method == "GET" else OutcomeUnknown
        try:
            link.sock.settimeout(seconds)
            link.request(method, f"{broker.path}{path}?{parameters}", body, headers)
            reply = link.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException) as error:
            self._turn_to_next()
            raise in_doubt(f"no reply from {broker.geturl()}: {_cause(error)}") from error
        except BaseException:
            self.close()
            raise
        if reply.status < 300:
            return content
        try:
            problem = msgspec.json.decode(content, type=Failure).error
        except (msgspec.DecodeError, UnicodeDecodeError):
            kind = in_doubt if reply.status >= 500 else Invalid
            message = f"{broker.geturl()} answered HTTP {reply.status}, and not as tierlog does"
            raise kind(message) from None
        raise _error_of(problem.code, problem.message, reply.status)

    def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        query: Query | None = None,
        body: msgspec.Struct | None = None,
        seconds: float = 60,
    ) -> T:
        """`request` with JSON both ways."""
        try:
            encoded = None if body is None else msgspec.json.encode(body)
        except UnicodeEncodeError as error:
            raise Invalid(f"{error.object!r} is not valid Unicode") from None
        content = self.request(method, path, query, encoded, seconds=seconds)
        try:
            return msgspec.json.decode(content or b"null", type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Invalid(f"{self.url} did not answer as tierlog does: {error}") from None

    def retrying(self, attempt: Callable[[], T], seconds: float = 30) -> T:
        """Repeat a call that is safe to repeat, turning to the next broker each time.

        If it fails in the end, and any attempt may have had an effect, it raises OutcomeUnknown.
        """
        deadline = time.perf_counter() + seconds
        pause_seconds, in_doubt = _PAUSE_SECONDS_MIN, False
        while True:
            broker = self._brokers[0]
            try:
                return attempt()
            except TierlogError as error:
                in_doubt = in_doubt or isinstance(error, OutcomeUnknown)
                may_pass = isinstance(error, Unavailable | OutcomeUnknown)
                if not may_pass or time.perf_counter() + pause_seconds > deadline:
                    if in_doubt:
                        raise OutcomeUnknown(str(error)) from error
                    raise
            if broker is self._brokers[0]:
                self._turn_to_next()
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _PAUSE_SECONDS_MAX)

    def _connect(self) -> http.client.HTTPConnection:
        if self._link and _is_idle(self._link):
            return self._link
        self.close()
        for _ in range(len(self._brokers)):
            link = self._link = self._new_link(self._brokers[0])
            try:
                link.connect()
            except OSError as error:
                cause = _cause(error)
                self._turn_to_next()
            else:
                return link
        raise Unreachable(f"cannot reach a broker at {self.url}: {cause}")

    def _new_link(self, broker: SplitResult) -> http.client.HTTPConnection:
        if broker.scheme == "http":
            return http.client.HTTPConnection(broker.netloc, timeout=CONNECT_SECONDS_MAX)
        try:
            tls = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise Invalid(f"cannot use the CA file {self._ca_file}: {_cause(error)}") from None
        return http.client.HTTPSConnection(broker.netloc, timeout=CONNECT_SECONDS_MAX, context=tls)

    def _turn_to_next(self) -> None:
        self.close()
        self._brokers.append(self._brokers.pop(0))


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.rstrip("/"))
        plain = url.isascii() and url.isprintable() and not set(url) & set(" @?#")
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return parts
    except ValueError:
        pass
    raise Invalid(f"{url!r} is no broker URL: write http://HOST:PORT")


def _is_idle(link: http.client.HTTPConnection) -> bool:
    """A kept connection with something to read has been closed by the broker."""
    if link.sock is None:
        return False
    poll = select.poll()
    poll.register(link.sock, select.POLLIN)
    return not poll.poll(0)


def _error_of(code: str, message: str, status: int) -> TierlogError:
    """The servers' own kinds of error are unknown here, so the status tells their family."""
    error = TierlogError.from_code(code, message)
    if type(error) is TierlogError:
        error = _FAMILIES.get(status, Invalid if status < 500 else TierlogError)(message)
        vars(error)["code"] = code
    return error


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
