"""What the pages name exists: commands, their flags, make targets, files and headings."""

import re

import click
import pytest

from tests.docs.pages import PAGES, blocks
from tests.harness.processes import ROOT
from tierlog_cli.main import main


def snippets(page):
    """The lines of its shell blocks and synopses, and its inline code."""
    texts = [text for language, text in blocks(page) if language in ("", "sh")]
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.S)
    lines = "\n".join(texts).replace("\\\n", " ").splitlines()
    return [line.partition(" # ")[0] for line in lines] + re.findall(r"`([^`]+)`", prose)


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags(page):
    for snippet in snippets(page):
        if found := re.search(r"(?:^|[/|] ?|^ +)tierlog ([a-z][^|>]*)", snippet, re.S):
            command, words = main, found[1].split()
            while isinstance(command, click.Group) and words and words[0][0].islower():
                command = command.get_command(click.Context(command), words.pop(0))
                assert command, snippet
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= flags | {"--help"}, snippet


@pytest.mark.parametrize("page", PAGES)
def test_make_targets_paths_and_links(page):
    text = (ROOT / page).read_text()
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
    for snippet in snippets(page):
        if found := re.match(r"make((?: [a-z-]+)+)", snippet):
            assert set(found[1].split()) <= targets, snippet
    for path in re.findall(r"`((?:brokers|bookies|offloader|tierlog|tests|infra)/[\w/.-]*)`", text):
        assert (ROOT / path).exists(), path
    for link in re.findall(r"\]\(([^):]+)\)", text):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
