"""Opening reports in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


def opened(*paths):
    """Each page's text, after checking it for errors, requests and overflow at a phone's width."""
    if not CHROMIUM:
        assert not os.environ.get("CI"), "CI must install Chromium."
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page, problems, texts = browser.new_page(viewport={"width": 375, "height": 700}), [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: (
                request.is_navigation_request()
                or request.url.startswith("data:")
                or problems.append(request.url)
            ),
        )
        for path in paths:
            page.goto(path.as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
            texts.append(page.inner_text("main"))
        browser.close()
    assert problems == []
    return texts
