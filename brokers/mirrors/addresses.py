"""A source's addresses, and the TLS with which a mirror connects to them."""

import ssl
import tempfile
from urllib.parse import urlsplit

from tierlog.api.mirrors import SourceAccess
from tierlog.errors import Invalid

KAFKA = "kafka://"


def kafka_addresses(source: str) -> list[tuple[str, int]]:
    found = []
    for part in source.split(","):
        url = urlsplit(_checked(KAFKA + part.strip().removeprefix(KAFKA), ("kafka",)))
        if url.path or not url.port:
            raise Invalid("write a Kafka source as kafka://HOST:PORT,HOST:PORT")
        found.append((url.hostname or "", url.port))
    return found


def http_urls(source: str) -> list[str]:
    return [_checked(part.strip(), ("http", "https")) for part in source.split(",")]


def tls_context(access: SourceAccess) -> ssl.SSLContext:
    """It blocks."""
    try:
        context = ssl.create_default_context(cadata=access.ca or None)
        # Kafka's own clients take certificates that lack what the strict checks demand.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = access.check_hostname
        if access.certificate:
            with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL takes a key only from a file.
                file.write(access.certificate)
                file.flush()
                context.load_cert_chain(file.name, password="")
    except (OSError, TypeError, ValueError) as error:
        raise Invalid(f"the certificates for the source cannot be used: {error}") from None
    return context


def _checked(url: str, schemes: tuple[str, ...]) -> str:
    """No message quotes it, since a wrong one may hold a password."""
    if "@" in url:
        raise Invalid("an address is shown to others, so its credentials go in --client-config")
    try:
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and not set(url) & set(" ?#")
        if is_plain and parts.scheme in schemes and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return url.rstrip("/")
    except ValueError:
        pass
    raise Invalid("write kafka://HOST:PORT for Kafka, and http(s)://HOST:PORT for all else")
