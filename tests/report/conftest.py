import pytest
from playwright.sync_api import sync_playwright

from tests.support.servers import require_program

CHROMIUM_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because no other event loop can run while Playwright's does."""
    path = require_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_report(browser):
    """Open a URL in a new tab. The test fails on a console error or a request to another URL."""
    errors, tabs = [], []

    def open_page(url, width=1280, prepare=lambda tab: None, **options):
        tab = browser.new_page(viewport={"width": width, "height": 800}, **options)
        tab.set_default_timeout(30_000)
        tab.on("console", lambda message: errors.append(message.text))
        tab.on("pageerror", lambda error: errors.append(error.stack))
        tab.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        tab.on(
            "request",
            lambda request: (
                request.url.startswith(url.partition("#")[0]) or errors.append(request.url)
            ),
        )
        prepare(tab)
        tab.goto(url)
        tab.wait_for_selector("nav")
        tabs.append(tab)
        return tab

    open_page.problems = errors
    yield open_page
    for tab in tabs:
        tab.close()
    assert not errors
