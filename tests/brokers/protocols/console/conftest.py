import pytest
from playwright.sync_api import expect

from tests.brokers.protocols.console.browser import chromium
from tests.brokers.protocols.console.site import TOKEN, Site
from tests.harness.cluster import Standalone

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


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "token").write_text(TOKEN)
    with Standalone(folder, flags=("--auth", "--admin-token-file", folder / "token")) as server:
        yield Site(server)
        assert "Traceback" not in server.log
