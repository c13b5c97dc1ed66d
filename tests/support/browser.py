"""Opens a page in headless Chromium."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from tests.support.site import require


@contextlib.contextmanager
def opened(path, width=1280, colours="light"):
    """Fails if the page logs an error or asks for anything outside its folder."""
    require(chromium := shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, trouble = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=colours), []
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith((path.parent.as_uri(), "data:")) or trouble.append(request.url),
        )
        page.goto(path.as_uri())
        yield page
        assert trouble == []
