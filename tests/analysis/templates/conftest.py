"""A real browser: `chromium` on the PATH, or the one that GPTKIT_TEST_CHROMIUM names."""

import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = os.environ.get("GPTKIT_TEST_CHROMIUM", ""), "chromium", "chromium-browser"
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("These tests need Chromium. Install it, or set GPTKIT_TEST_CHROMIUM to its path.")
    # Playwright runs an event loop in this thread, so it must not outlive the module.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Open some HTML from a file. The test fails if it logs, throws or fetches anything."""
    contexts, complaints = [], []

    def open_page(html, **settings):
        file = tmp_path / f"page-{len(contexts)}.html"
        file.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        own = (file.as_uri(), "data:")
        page.on("request", lambda r: r.url.startswith(own) or complaints.append(r.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not complaints
