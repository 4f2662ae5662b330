import pytest
from playwright.sync_api import expect

from tests.brokers.protocols.console.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Of one file only: Playwright keeps an event loop running, which async tests cannot share."""
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """Any script error, breach of the policy, or request to another host fails the test."""
    context = browser.new_context(timezone_id="Asia/Tokyo")
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on("request", lambda sent: "http://127.0.0.1:" in sent.url or faults.append(sent.url))
    page.faults = faults
    yield page
    context.close()
    assert faults == []
