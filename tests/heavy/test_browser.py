"""The report in headless Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened

pytestmark = pytest.mark.heavy
SCRIPT = '</script></pre><img src=x onerror="window.hit=1"><script>window.hit=1</script>\x1b[2J\x00'


def test_cells_open_their_pairs_and_a_script_in_a_reply_does_nothing(site):
    site.quiz(tasks=8)
    site.baseline.set(say=SCRIPT, match="retail/1")
    site.candidate.set(fault="another_choice", match="retail/2")
    site.run()
    site.candidate.set(say=SCRIPT)
    site.pytest("--leg=night", "--leg-dir=worse")
    site.abgate("compare", "run", "worse", "--html", "compared.html")

    with opened(site.folder / "report.html") as page:
        assert page.locator("h2").first.inner_text().startswith("Inconclusive: pass^1 changed by +0.0 points")
        page.click("a.cell.lost")
        lost = page.locator("details.pair[open]")
        expect(lost.locator(".diverges h5")).to_have_text("turn 1: the first divergence")
        expect(lost.locator(".diverges ins")).to_have_text('"a different one"')
        lost.locator(".diverges .raw summary").first.click()
        expect(lost.locator(".raw[open] pre")).to_contain_text('"chat.completion"')
        lost.locator("button.copy").click()
        assert page.evaluate("getSelection().toString()") == "pytest legs.toml::night::retail::task-2.t0"
        page.click("a.cell.won")
        expect(page.locator("#abgate-opened .part.agent pre").first).to_contain_text(
            "<script>window.hit=1</script>\\x1b[2J"
        )
        page.click("a.cell.even")
        expect(page.locator("#abgate-opened .start")).to_contain_text("The same on both arms: 3 turns")
        assert page.evaluate("window.hit") is None

    for path in (site.path / "worse/report.html", site.path / "compared.html"):
        with opened(path, width=390) as page:
            assert page.locator("h2").first.inner_text().startswith("Regression: candidate is worse than baseline")
            page.click("a.cell.lost")
            expect(page.locator("details.pair[open] .diverges")).to_contain_text("<script>window.hit=1</script>")
            assert page.evaluate("window.hit") is None
            assert page.evaluate("abgate.scrollWidth <= innerWidth")
