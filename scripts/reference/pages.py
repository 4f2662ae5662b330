"""Finds the generated places in each page, and renders them."""

import re
from collections.abc import Callable
from pathlib import Path

from scripts.reference import commands, limits, protocols, python_api, tables
from scripts.reference.source import ROOT

PARTS: dict[str, Callable[[], str]] = {
    "commands": commands.every_command,
    "client-flags": lambda: commands.shared_flags("[CLIENT FLAGS]"),
    "tls-flags": lambda: commands.shared_flags("[TLS FLAGS]"),
    "server-flags": commands.server_flags,
    "http-routes": protocols.http_routes,
    "http-types": protocols.http_types,
    "registry-routes": protocols.registry_routes,
    "kafka-requests": protocols.kafka_requests,
    "python-client": lambda: python_api.package("tierlog"),
    "python-spark": lambda: python_api.package("spark_tiered_reader"),
    "topic-settings": tables.topic_settings,
    "ignored-settings": tables.ignored_settings,
    "subscription-settings": tables.subscription_settings,
    "metrics": tables.metrics,
    "bucket-layout": tables.bucket_layout,
    "manifest": tables.manifest,
    "terraform-variables": lambda: tables.terraform("variable"),
    "terraform-outputs": lambda: tables.terraform("output"),
}
_PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.S)
_CELL = re.compile(r"\|[^|\n]*<!-- ((?:[a-z_/]+ )?[A-Z_]+) --> (?=\|)")


def render(text: str) -> str:
    text = _PART.sub(lambda found: f"{found[1]}\n{PARTS[found[2]]()}\n\n{found[3]}", text)
    return _CELL.sub(lambda found: f"| {limits.shown(found[1])} <!-- {found[1]} --> ", text)


def stale_pages() -> dict[Path, str]:
    """The pages that differ from the code, each with the text that it should have."""
    pages = {path: path.read_text("utf-8") for path in sorted(ROOT.glob("docs/reference/*.md"))}
    return {path: fresh for path, text in pages.items() if (fresh := render(text)) != text}
