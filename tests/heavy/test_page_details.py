"""The pages of unusual runs, in headless Chromium, at a desktop's width and at a phone's."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.site import wait_for
from tests.support.stacks import arm

pytestmark = pytest.mark.heavy
SCRIPTED = {"kind": "scripted"}


def test_a_collected_page_keeps_a_night_apart_from_the_cpu_checks_of_its_leg(site):
    site.quiz(tasks=8, model="scripted-qwen")
    site.candidate.set(fault="call_in_reasoning")
    site.pytest("--leg=night", "--leg-dir=runs/1", "-k", "retail")
    site.candidate.set()
    site.pytest("--leg=night", "--leg-dir=runs/2", "--leg-smoke")
    site.leg(suite="conformance", model="scripted-qwen", domains="cuts", baseline=SCRIPTED, candidate=SCRIPTED)
    site.pytest("--leg=night", "--leg-dir=runs/3")

    assert site.abgate("collect", "runs", "--gate", "--html=all.html").code == 1
    with opened(site.path / "all.html") as page:
        legs = page.locator("table").first
        expect(legs.locator("td[data-title='leg']")).to_have_text(["night (quiz)", "night (conformance)"])
        expect(legs.locator("td[data-title='score']")).to_have_text(["baseline 100.0 → candidate 0.0", "-"])
        expect(legs.locator("tr.regression")).to_contain_text("quiz")
        expect(page.locator("body")).not_to_contain_text("first on")
        page.get_by_role("link", name="first at retail").click()
        expect(page.locator("details.pair[open]")).to_contain_text("call_in_reasoning")


def test_a_defect_of_logprobs_shows_its_field_and_a_placeholder_key_spoils_no_name(site):
    site.env["OPENAI_API_KEY"] = "sk-none"
    site.leg(suite="conformance", model="scripted-qwen", baseline=SCRIPTED, candidate=arm("smg"))
    site.run("-k", "task-none-whole or logprobs-of-a-call-whole")

    assert "task-none-whole.t0" in site.junit()
    with opened(site.folder / "report.html") as page:
        page.get_by_title("task-none-whole.t0").click()
        expect(page.locator("details.pair[open] > summary")).to_contain_text("exact")
        defect = page.locator("details.defect")
        defect.locator("summary").first.click()
        expect(defect).to_contain_text("bad_logprobs")
        expect(defect.locator("dt:has-text('logprobs') + dd mark")).to_have_count(2)
        copy = defect.locator("button").first
        copy.click()
        expect(copy).to_be_focused()
        expect(copy).to_have_text("copy as Markdown")


def test_an_interrupted_run_s_page_has_the_command_that_finishes_it(site):
    site.quiz(tasks=3, concurrency=1)
    site.candidate.set(hold=True, after=2)
    run = site.start("pytest", "--leg=night", "-k", "retail")
    wait_for(lambda: site.candidate.held)
    run.process.terminate()
    run.finish()
    site.candidate.set()

    with opened(site.path / "abgate-runs/night/latest/report.html") as page:
        command = page.locator(".verdict code").inner_text()
        expect(page.locator("a.cell.unscored").last).to_have_attribute("title", re.compile("interrupted by SIGTERM"))
        expect(page.locator(".abgate")).not_to_contain_text("bare rule")
    assert site.pytest(*shlex.split(command)[1:]).counts == {"passed": 4}


def test_a_failed_start_links_its_log(site):
    site.quiz(candidate={"kind": "command", "command": ["sh", "-c", "echo 'OSError: no weights'; exit 1"]})
    site.run()

    with opened(site.folder / "report.html") as page:
        expect(page.locator(".verdict")).not_to_contain_text(str(site.path))
        expect(page.locator(".verdict a").first).to_have_attribute("href", "logs/candidate-command.log")
