"""5,000 and 50,000 pairs, of which a tenth are lost, with junit and HTML. Each episode is one call through the tap."""

import shutil
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.echo import CONFTEST
from benchmarks.nightly import new_site, ours


def seconds_to_open(page: Path) -> float:
    """Until the first frame after its load event."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        tab, started = browser.new_page(), time.monotonic()
        tab.goto(page.as_uri())
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.monotonic() - started


def run(pairs: int) -> float:
    with new_site() as site:
        site.write("conftest.py", CONFTEST)
        arms = {"baseline": {"kind": "scripted"}, "candidate": {"kind": "scripted", "script": {"wrong_action": 0.1}}}
        site.leg(suite="echo", domains=["all"], tasks=pairs // 2, trials=2, record_tokens=False, **arms)
        measured, page = ours(site, memory=True), site.folder / "report.html"
        assert len(site.junit()) == pairs + 1
        figures = f"{measured.wall:.0f} s, {measured.peak['runner'] / 1e6:.0f} MB"
        print(
            f"scale: {pairs:,} pairs: {figures}; the HTML has {page.stat().st_size / 1e6:.1f} MB "
            f"and opens in {seconds_to_open(page):.1f} s",
            flush=True,
        )
    return measured.wall


if __name__ == "__main__":
    small, large = run(5_000), run(50_000)
    print(f"scale: time grows {large / small:.1f}-fold (required: 12-fold; under 1 GB; under 25 MB; 3 s)")
