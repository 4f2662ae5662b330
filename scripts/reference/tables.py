"""Settings, metrics, stored formats and the Terraform module."""

import ast
import inspect
import re
from collections.abc import Iterator

import msgspec

from cursor.subscriptions.definition import Settings
from metadata.topics.settings import IGNORED, SETTINGS, TopicSettings
from scripts.reference.markdown import code, paragraphs, table
from scripts.reference.source import ROOT, field_docs, modules
from tierlog.cold import layout
from tierlog.cold.manifest import (
    Change,
    ColdFile,
    Compaction,
    Gap,
    KeyIndex,
    KeyRun,
    Manifest,
    Page,
    Replaced,
)

_MANIFEST_PARTS = (Manifest, ColdFile, Page, KeyIndex, KeyRun, Change, Replaced, Compaction, Gap)
_REPORTERS = {"brokers": "Brokers", "bookies": "Bookies", "offloader": "Offloaders"}
_LABELS_GIVEN_APART = {
    "tierlog_produced_": ("namespace", "topic"),
    "tierlog_consumed_": ("namespace", "topic"),
    "tierlog_group_lag_": ("namespace", "group", "topic"),
    "tierlog_subscription_lag_": ("namespace", "subscription", "topic"),
    "tierlog_certificate_": ("certificate",),
}
"""By the start of a name. A test compares all the page's labels with those of a real scrape."""


def topic_settings() -> str:
    docs = field_docs(TopicSettings)
    rows = ((code(name), code(each.default), docs[each.field]) for name, each in SETTINGS.items())
    return table(("Setting", "Default", "Meaning"), rows)


def ignored_settings() -> str:
    return code(*sorted(IGNORED))


def subscription_settings() -> str:
    docs, defaults = field_docs(Settings), msgspec.structs.asdict(Settings())
    rows = (
        (code(name), code(msgspec.json.encode(value).decode()), docs[name])
        for name, value in defaults.items()
    )
    return table(("Setting", "Default", "Meaning"), rows)


def bucket_layout() -> str:
    [_, *lines] = (layout.__doc__ or "").splitlines()
    rows = (re.split(r"  +", line.strip()) for line in lines if line)
    return table(("Key", "Holds"), ((code(key), holds) for key, holds in rows))


def manifest() -> str:
    def describe(kind: type) -> str:
        rows = ((code(name), doc) for name, doc in field_docs(kind).items())
        return paragraphs(
            [
                f"### {kind.__name__}",
                inspect.cleandoc(kind.__doc__ or ""),
                table(("Field", "Note"), rows),
            ]
        )

    return paragraphs(map(describe, _MANIFEST_PARTS))


def metrics() -> str:
    rows: dict[str, list[tuple[str, str, str]]] = {"All servers": []}
    for path, text in modules().items():
        for name, meaning, *labels in _metrics_in(text) if '"tierlog_' in text else ():
            reporter = _REPORTERS.get(path.partition("/")[0], "All servers")
            apart = (each for start, each in _LABELS_GIVEN_APART.items() if name.startswith(start))
            labels = [*next(apart, labels)]
            rows.setdefault(reporter, []).append((code(name), code(*labels), meaning))
    return paragraphs(
        f"## {reporter}\n\n{table(('Metric', 'Labels', 'Meaning'), sorted(each))}"
        for reporter, each in rows.items()
    )


def _metrics_in(text: str) -> Iterator[list[str]]:
    """A metric is a call or a tuple whose strings are its name, its help and its labels."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Call(args=items) | ast.Tuple(elts=items):
                strings = list(_strings(items))
                if len(strings) > 1 and re.fullmatch(r"tierlog_\w+", strings[0]):
                    yield strings


def _strings(items: list[ast.expr]) -> Iterator[str]:
    for item in items:
        match item:
            case ast.Constant(str(text)):
                yield text
            case ast.Starred(ast.Tuple(elts=inner)):
                yield from _strings(inner)


def terraform(kind: str) -> str:
    """`terraform fmt` has laid the blocks out, so their indentation can be relied on."""
    text = (ROOT / f"infra/terraform/modules/tierlog/{kind}s.tf").read_text("utf-8")
    rows = []
    for name, body in re.findall(rf'^{kind} "(\w+)" {{\n(.*?)^}}', text, re.M | re.S):
        found = re.findall(r"^  (\w+) += (.*(?:\n   .*|\n  [})].*)*)", body, re.M)
        values = {key: re.sub(r"(?<=[^{\n])\n(?=   )", ",", value) for key, value in found}
        values["description"] = values["description"].strip('"')
        row = [code(name), values["description"]]
        if "type" in values:
            row += [code(values["type"]), code(values.get("default", "")) or "required"]
        rows.append(row)
    return table(("Name", "Meaning", "Type", "Default")[: len(rows[0])], rows)
