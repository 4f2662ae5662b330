"""The brokers' addresses, and the bodies and errors of requests to them."""

import ssl
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import SplitResult, urlencode, urlsplit

import msgspec

from tierlog.api.messages import Failure
from tierlog.api.paths import TOPIC_ID
from tierlog.errors import Invalid, NotFound, OutcomeUnknown, TierlogError, Unavailable
from tierlog.names import check_namespace

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8080"
JSON = "application/json"
_FAMILIES = {404: NotFound, 429: Unavailable, 503: Unavailable, 504: OutcomeUnknown}

Query = Mapping[str, object]


class Unreachable(Unavailable):
    """No connection could be made, so nothing was sent."""

    code = "unreachable"


class Brokers:
    """The brokers to turn to, and what every request to them carries."""

    def __init__(
        self, url: str, namespace: str | None, token: str | None, ca_file: str | None
    ) -> None:
        if namespace is not None:
            check_namespace(namespace)
        if token and not (token.isascii() and token.isprintable()):
            raise Invalid("a token is printable ASCII, without line breaks")
        self.url, self.namespace, self.token, self.ca_file = url, namespace, token, ca_file
        self.all = [_parse_url(part.strip()) for part in url.split(",")]

    @property
    def current(self) -> SplitResult:
        return self.all[0]

    def turn_from(self, failed: SplitResult) -> None:
        """Many calls can fail on one broker at once, and must together move on only once."""
        if failed is self.current:
            self.all.append(self.all.pop(0))

    def target(self, broker: SplitResult, path: str, query: Query | None) -> str:
        fields = {"namespace": self.namespace, **(query or {})}
        given = urlencode({name: value for name, value in fields.items() if value is not None})
        return f"{broker.path}{path}?{given}".removesuffix("?")

    def headers(self, content_type: str | None, topic_id: str | None = None) -> dict[str, str]:
        bearer = self.token and f"Bearer {self.token}"
        given = {"Content-Type": content_type, "Authorization": bearer, TOPIC_ID: topic_id}
        return {name: text for name, text in given.items() if text}

    def tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise Invalid(f"cannot use the CA file {self.ca_file}: {cause_of(error)}") from None

    def unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"cannot reach a broker at {self.url}: {cause}")

    def decode(self, content: bytes, reply: type[T]) -> T:
        try:
            return msgspec.json.decode(content or b"null", type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Invalid(f"{self.url} did not answer as tierlog does: {error}") from None


def encode(body: msgspec.Struct | None) -> bytes | None:
    try:
        return None if body is None else msgspec.json.encode(body)
    except UnicodeEncodeError as error:
        raise Invalid(f"{error.object!r} is not valid Unicode") from None


def no_reply(method: str, broker: SplitResult, error: Exception) -> TierlogError:
    return _in_doubt(method)(f"no reply from {broker.geturl()}: {cause_of(error)}")


def error_of(method: str, broker: SplitResult, status: int, content: bytes) -> TierlogError:
    """The servers' own kinds of error are unknown here, so the status tells their family."""
    try:
        problem = msgspec.json.decode(content, type=Failure).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        kind = _in_doubt(method) if status >= 500 else Invalid
        return kind(f"{broker.geturl()} answered HTTP {status}, and not as tierlog does")
    if problem.code == "internal" and method != "GET":
        return OutcomeUnknown(problem.message)
    error = TierlogError.from_code(problem.code, problem.message)
    if type(error) is TierlogError:
        error = _FAMILIES.get(status, Invalid if status < 500 else TierlogError)(problem.message)
        vars(error)["code"] = problem.code
    if problem.current_version is not None:
        vars(error)["current_version"] = problem.current_version
    return error


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _in_doubt(method: str) -> type[TierlogError]:
    return Unavailable if method == "GET" else OutcomeUnknown


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.rstrip("/"))
        plain = url.isascii() and url.isprintable() and not set(url) & set(" @?#")
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return parts
    except ValueError:
        pass
    if "@" in url:
        raise Invalid("a broker URL holds no credentials: give a token")
    raise Invalid(f"{url!r} is no broker URL: write http://HOST:PORT")
