"""What a reader can find on each kind of page, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.site import ROOT

pytestmark = pytest.mark.heavy


def reported(site, name):
    folder = shutil.copytree(ROOT / "tests/runs" / name, site.path / name)
    site.abgate("report", folder)
    return folder / "report.html"


def test_a_night_s_page_leads_to_each_report_and_log_and_no_smoke_run_hides_a_regression(site):
    failing = {"kind": "command", "command": ["sh", "-c", "echo 'OSError: no weights'; exit 1"]}
    site.quiz({"name": "dead", "candidate": failing}, tasks=8)
    site.candidate.set(fault="call_in_reasoning")
    site.pytest("--leg=night", "--leg-dir=artifact/1")
    site.candidate.set()
    site.pytest("--leg=night", "--leg-smoke", "--leg-dir=artifact/2")
    site.pytest("--leg=night", "-k", "task-1", "--leg-dir=artifact/3")
    site.pytest("--leg=dead", "--leg-dir=artifact/a #1")
    site.abgate("collect", "artifact", "--html=artifact/all.html")
    unpacked = (site.path / "artifact").rename(site.path / "unpacked")

    with opened(unpacked / "all.html") as page:
        expect(page.locator("h2")).to_have_text("2 legs: 1 regressed, 1 could not run")
        expect(page.locator(".subject")).to_have_text(re.compile(r"m; \d{4}-.* from .*artifact"))
        trend = page.locator("table").last
        expect(trend.locator("td[data-title='not a night']")).to_have_text(["-", "smoke", "partial"])
        assert [link.get_attribute("href") for link in trend.locator("a").all()] == [f"{n}/report.html" for n in "123"]
        page.get_by_role("link", name="night", exact=True).click()
        expect(page.locator("h2").first).to_contain_text("Regression")
        page.go_back()
        log = page.get_by_role("link", name="log: ").get_attribute("href")
        assert log == "a%20%231/logs/candidate-command.log"


def test_a_cause_links_to_its_pair_which_takes_the_focus_and_back_is_one_press(site):
    site.quiz(tasks=8, trials=2)
    site.candidate.set(fault="call_in_reasoning")
    site.run()
    site.abgate("compare", "run:baseline", "run:candidate", "--html=compared.html")

    for path in (site.folder / "report.html", site.path / "compared.html"):
        with opened(path) as page:
            expect(page.locator(".subject")).to_have_text(re.compile(r"baseline against candidate; m; quiz.*\d UTC"))
            expect(page.locator("td[data-title='tasks won/lost']").first).to_have_text("0/8")
            link = page.locator(".verdict a").first
            link.click()
            expect(page.locator("details.pair[open] > summary")).to_be_focused()
            expect(page.locator("details.pair[open] .raw").first).to_be_attached()
            page.evaluate("history.back()")
            expect(link).to_be_focused()
            page.go_back()
            assert page.url == "about:blank"


def test_an_interrupted_run_says_which_arm_has_not_run_and_compares_the_same_episodes(site):
    with opened(reported(site, "format-1-incomplete")) as page:
        expect(page.get_by_role("row", name="tokens").locator("td")).to_have_text(["tokens", "2,098", "2,098"])
        page.locator("a.cell.unscored").first.click()
        expect(page.locator("details.pair[open]")).to_contain_text("It has not run this pair.")
        expect(page.locator("details.pair[open] .diverges")).to_have_count(0)


def test_an_inconclusive_run_is_neutral_and_a_scripted_one_is_not_credited_to_a_gpu_runner(site):
    site.starter()
    options = ("--leg-set=suite=conformance", "--leg-set=baseline.kind=scripted", "--leg-set=domains=shapes")
    site.pytest("--leg=qwen3.6", *options, "-k", "one-call-whole", "--leg-dir=run")
    site.abgate("collect", "run", "--html=all.html")

    with opened(site.path / "all.html") as page:
        expect(page.locator("td[data-title='runner']")).to_have_text(["(CPU)", "(CPU)"])
        expect(page.locator(".verdict")).to_have_css("background-color", "rgb(246, 248, 250)")
    with opened(reported(site, "format-1-gym")) as page:
        expect(page.locator("h2").first).to_contain_text("Inconclusive: pass^1 changed by -33.3 points")
        expect(page.locator(".verdict")).to_have_css("background-color", "rgb(246, 248, 250)")
        expect(page.locator(".verdict ul").first).not_to_contain_text("changed by")


def test_conformance_is_grouped_by_defect_and_one_button_copies_a_bug_report(site):
    site.starter()
    options = ("--leg-set=suite=conformance", "--leg-set=baseline.kind=scripted", "--leg-set=domains=values,shapes")
    site.pytest("--leg=qwen3.6", *options, "-k", "whole", "--leg-dir=run")

    with opened(site.folder / "report.html") as page:
        defect = page.locator("details.defect", has_text="text was trimmed")
        defect.locator("summary").first.click()
        expect(defect.locator(".exact").first).to_have_css("white-space", "break-spaces")
        page.evaluate("addEventListener('copy', ({target}) => { window.copied = target.value })")
        defect.get_by_role("button", name="copy as Markdown").click()
        assert page.evaluate("copied").strip() in (site.folder / "failures.md").read_text()
        assert "text was trimmed" in page.evaluate("copied")
        expect(page.locator(".grid.named > div", has_text="unclosed-think").first.locator(".cell.lost")).to_be_visible()


def test_each_kind_of_page_fits_a_phone_and_follows_the_dark_setting(site):
    pages = [reported(site, name) for name in ("format-1-routed", "format-2-conformance", "format-2-throughput")]
    site.abgate("collect", ".", "--html=all.html")

    for path in (*pages, site.path / "all.html"):
        with opened(path, width=390, colours="dark") as page:
            expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
            parts = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
            assert page.evaluate(f"{parts}.every((part) => part.scrollWidth <= part.clientWidth)")
