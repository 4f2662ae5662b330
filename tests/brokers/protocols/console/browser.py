"""Headless Chromium, which talks to loopback only."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.harness.processes import program

REBOUND = "rebound.test"
"""The browser takes this name for loopback, and asks no DNS server."""
FLAGS = [
    f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        with contextlib.closing(browser):
            yield browser
