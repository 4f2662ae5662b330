"""A Kafka client's properties, Java's or librdkafka's, as a mirror's way into its source.

The files that they name are read here, since the brokers do not have them. No message quotes a
value that could be a secret.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import cast, get_args

import javaproperties

from tierlog.api.mirrors import Mechanism, SourceAccess
from tierlog.errors import Invalid
from tierlog.runtime.pem import read_file
from tierlog_cli.key_stores import client_chain, trusted_certificates

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_VERBATIM = ("sasl.username", "sasl.password", "token")
"""Java has no such settings, and librdkafka's files have no escapes."""
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")
_QUOTED = re.compile(r"""(["']).*\1""")
_KNOWN_PREFIXES = ("security.", "sasl.", "ssl.", "token", "bootstrap.", "basic.", "schema.")


def read_client_config(path: Path) -> SourceAccess:
    settings = _read_properties(path)
    if not any(name.startswith(_KNOWN_PREFIXES) for name in settings):
        raise Invalid(f"{path} has none of a Kafka client's settings, and no token")
    for name, value in settings.items():
        # A password may really have them.
        if _QUOTED.fullmatch(value) and name.startswith(_KNOWN_PREFIXES) and "password" not in name:
            raise Invalid(f"{name} in {path} has quotes around it: leave them out")
    protocol = settings.get("security.protocol", "PLAINTEXT").upper()
    if protocol not in _PROTOCOLS:
        raise Invalid(f"security.protocol in {path} takes {', '.join(_PROTOCOLS)}")
    username, password = _credentials(settings)
    if username and "security.protocol" not in settings:
        raise Invalid(f"{path} has a user: add security.protocol=SASL_SSL or SASL_PLAINTEXT")
    uses_sasl = protocol.startswith("SASL")
    mechanism = _mechanism(path, settings) if uses_sasl else None
    if uses_sasl and not (username and password):
        raise Invalid(f"{path} needs sasl.jaas.config, or sasl.username and sasl.password")
    prefixes = ("basic.auth", "schema.registry.basic.auth")
    user_info = next(filter(None, (settings.get(f"{each}.user.info") for each in prefixes)), "")
    registry_username, _, registry_password = user_info.partition(":")
    identification = settings.get("ssl.endpoint.identification.algorithm", "https")
    return SourceAccess(
        tls=protocol.endswith("SSL"),
        ca=trusted_certificates(settings, path.parent),
        certificate=client_chain(settings, path.parent),
        check_hostname=identification.lower() not in ("", "none"),
        mechanism=mechanism,
        username=username * uses_sasl,
        password=password * uses_sasl,
        token=settings.get("token", ""),
        registry_username=registry_username,
        registry_password=registry_password,
    )


def _read_properties(path: Path) -> dict[str, str]:
    try:
        text = read_file(path).decode("utf-8-sig")
        pairs = [
            each for each in javaproperties.parse(text) if isinstance(each, javaproperties.KeyValue)
        ]
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8: save it as that") from None
    except javaproperties.InvalidUEscapeError:
        raise Invalid(f"{path} has a backslash before a u: write it twice") from None
    return {
        each.key: (each.source.partition("=")[2] if _is_verbatim(each) else each.value).strip()
        for each in pairs
    }


def _is_verbatim(pair: javaproperties.KeyValue) -> bool:
    return pair.key in _VERBATIM and pair.source.partition("=")[0].strip() == pair.key


def _mechanism(path: Path, settings: Mapping[str, str]) -> Mechanism:
    name = (settings.get("sasl.mechanism") or settings.get("sasl.mechanisms", "")).upper()
    if name not in get_args(Mechanism):
        raise Invalid(f"sasl.mechanism in {path} must be one of {', '.join(get_args(Mechanism))}")
    return cast(Mechanism, name)


def _credentials(settings: Mapping[str, str]) -> tuple[str, str]:
    jaas = {
        name: re.sub(r"\\(.)", r"\1", double or single) or bare
        for name, double, single, bare in _JAAS_OPTION.findall(settings.get("sasl.jaas.config", ""))
    }
    return (
        jaas.get("username") or settings.get("sasl.username", ""),
        jaas.get("password") or settings.get("sasl.password", ""),
    )
