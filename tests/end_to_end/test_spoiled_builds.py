"""Real SMG behind a proxy that spoils it never passes a gate, and each route gives one wrong reply one name."""

import json
import shutil
import sys
import tomllib
from xml.etree import ElementTree

import pytest

from tests.support.site import SUPPORT, Site
from tests.support.stacks import arm

pytestmark = pytest.mark.slow
SMG = {"kind": "smg", "tool_parser": "glm47_moe", "reasoning_parser": "glm45", "scripted_worker": "builtin"}
LEG = {"model": "scripted-glm", "scripted": True, "tasks": 6, "baseline": SMG, "candidate": SMG}
SAMPLING = {"temperature": 0.5}
AS_RECORDED = "--leg-set=baseline.kind=recorded"
FEW_CASES = (
    "--leg-set=suite=conformance",
    "--leg-set=domains=values,shapes",
    "-k",
    "digits or no-call or quoted or empty",
)


def spoiled(how):
    return f"--leg-set=candidate.gateway_command={sys.executable} {SUPPORT / 'spoiler.py'} {how}"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("night"))
    site.quiz(**LEG, sampling=SAMPLING)
    site.run()
    yield site.folder
    site.close()


def gate(site, *arguments):
    """Run the leg under --leg-gate, and return its exit code, its state and the faults that count against it."""
    shutil.rmtree(site.folder, ignore_errors=True)
    code, summary = site.run("--leg-gate", *arguments).code, site.summary
    failing = {each["fault"] for each in summary["defects"] or () if each["status"] in ("new", "changed")}
    return code, summary["verdict"]["state"], failing


def accept(site):
    site.write("known.toml", site.abgate_in_process("known", "run").output)
    return "--leg-set=cases=known.toml"


@pytest.mark.parametrize(
    ("how", "arguments", "state", "fault"),
    [
        ("replaces_arguments_and_invents_calls", (), "regression", "altered_value"),
        ("sets_the_temperature", (), "regression", "settings_differ"),
        ("sets_the_temperature", (AS_RECORDED,), "regression", "settings_differ"),
        ("fails_every_stream", (AS_RECORDED,), "regression", "http_error"),
        ("zeroes_the_usage", (), "regression", "protocol_violation"),
        ("leaves_done_out", (AS_RECORDED,), "regression", "protocol_violation"),
        ("adds_a_field", (), "changed", "reply_differs"),
        ("moves_the_system_prompt", (), "changed", "prompt_changed"),
    ],
)
def test_a_spoiled_build_fails_on_a_recording_until_that_is_accepted(site, recording, how, arguments, state, fault):
    site.leg(**LEG)
    arguments = (f"--leg-from={recording}", spoiled(how), *arguments)

    assert gate(site, *arguments) == (1, state, {fault})
    assert len(site.summary["defects"]) == (2 if how.startswith(("zeroes", "replaces")) else 1)
    assert gate(site, *arguments, accept(site)) == (0, "parity", set())


@pytest.mark.parametrize("arguments", [(), (AS_RECORDED,)])
def test_the_proxy_by_itself_spoils_nothing(site, recording, arguments):
    site.leg(**LEG)

    assert gate(site, f"--leg-from={recording}", spoiled("nothing"), *arguments) == (0, "parity", set())
    assert site.summary["cross_check"]["equivalent"]


def test_a_build_that_resets_connections_fails_on_a_recording_until_that_is_accepted(site):
    site.quiz(**LEG | {"tasks": 10})
    site.run()
    site.folder.rename(site.path / "night")
    arguments = ("--leg-from=night", spoiled("resets_some_first_tries"))

    assert gate(site, *arguments) == (1, "regression", set())
    assert site.summary["verdict"]["cause_names"] == ["connection_error"]
    assert gate(site, *arguments, "--leg-set=known_faults=connection_error") == (0, "parity", set())


def test_a_build_that_resets_connections_fails_a_shadow_night(site):
    site.quiz(**LEG | {"tasks": 18}, mode="shadow")

    assert gate(site, spoiled("resets_some_first_tries")) == (1, "regression", set())
    assert site.summary["verdict"]["cause_names"] == ["connection_error"]


def test_a_dropped_grammar_is_a_regression(site):
    site.quiz(**LEG | {"tasks": 1}, sampling={"response_format": {"type": "json_object"}})
    site.run()
    site.folder.rename(site.path / "night")

    assert gate(site, "--leg-from=night", spoiled("drops_the_grammar")) == (1, "regression", {"ignored_control"})


@pytest.mark.parametrize(
    ("how", "fault"), [("has_only_chat", "http_error"), ("drops_the_sampling_fields", "settings_differ")]
)
def test_the_pull_request_gate_fails_a_lost_api_and_lost_sampling_fields(site, how, fault):
    site.leg(**LEG, suite="conformance", apis="chat, responses, messages", domains="shapes")
    arguments = (spoiled(how), "-k", "one-call or no-call")

    code, state, faults = gate(site, *arguments)
    assert (code, state, fault in faults) == (1, "regression", True)
    assert gate(site, *arguments, accept(site)) == (0, "parity", set())


def test_the_entry_for_a_rare_slip_accepts_that_slip_in_conformance_and_nothing_else(site, recording):
    slips = {"seed": 4, "quirks": {"unclosed_think": 0.1}}
    leg = LEG | {"baseline": {"kind": "scripted"}}
    site.quiz(**leg, script=slips)
    assert gate(site) == (1, "regression", {"call_in_reasoning"})
    known = accept(site)
    (entry,) = tomllib.loads((site.path / "known.toml").read_text())["known"]
    assert (entry["trigger"], entry["rate"] < 0.1) == (["the model left its reasoning open"], True)

    cases = ("--leg-set=suite=conformance", "--leg-set=domains=shapes", "-k", "unclosed-think or one-call")
    assert gate(site, known)[0] == 0
    assert gate(site, known, *cases) == (0, "parity", set())
    assert gate(site, known, "--leg-set=script.quirks.unclosed_think=1") == (1, "regression", {"call_in_reasoning"})
    site.leg(**LEG)
    every_call = (f"--leg-from={recording}", spoiled("files_calls_as_reasoning"))
    assert gate(site, known, *every_call) == (1, "regression", {"call_in_reasoning"})


@pytest.mark.parametrize(
    ("how", "fault"),
    [
        ("leaves_an_end_token", "markup_in_content"),
        ("retypes_digits", "altered_value"),
        ("drops_calls_in_streams", "lost_call"),
        ("drops_content", "empty_reply"),
        ("files_calls_as_reasoning", "call_in_reasoning"),
    ],
)
def test_the_wire_the_cross_check_and_conformance_give_a_wrong_reply_one_name(site, how, fault):
    site.quiz(**LEG | {"tasks": 8}, replay_turns=24)
    gate(site, spoiled(how), "--leg-set=cross_check=false")
    on_the_wire = site.summary["candidate"]["faults"].keys()

    assert on_the_wire == {fault}
    assert gate(site, spoiled(how)) == (1, "regression", {fault})
    assert gate(site, spoiled(how), *FEW_CASES) == (1, "regression", {fault})


def test_a_live_night_is_green_once_its_retyped_digits_are_known(site):
    site.quiz(**LEG | {"tasks": 10}, replay_turns=40)
    (site.path / "conftest.py").write_text((site.path / "conftest.py").read_text() + SCORES_ANY_ORDER)

    assert gate(site, spoiled("retypes_digits")) == (1, "regression", {"altered_value"})
    known = accept(site)
    assert gate(site, spoiled("retypes_digits"), known)[0] == 0
    assert site.abgate("replay", "run", spoiled("retypes_digits"), known).code == 0
    assert site.abgate("replay", "run", spoiled("retypes_digits")).code == 1


SCORES_ANY_ORDER = """
import pytest_abgate

pytest_abgate.Scored = lambda reward, failed_checks, scored=pytest_abgate.Scored: scored(1.0)
"""
APOLOGY = """
from pytest_abgate import fault

@fault(meaning="It apologises", advice="the template")
def apology(request, reply):
    return "it says sorry" if "Sorry" in reply.content else None

def pytest_abgate_faults():
    return [apology]
"""


@pytest.mark.parametrize("route", ["recording", "conformance"])
def test_a_user_s_own_check_runs_on_exact_evidence_too(site, recording, route):
    site.leg(**LEG)
    site.write("conftest.py", APOLOGY)
    arguments = (spoiled("apologises"), *(FEW_CASES if route == "conformance" else [f"--leg-from={recording}"]))

    assert gate(site, *arguments) == (1, "regression", {"apology", "altered_value"})
    assert gate(site, *arguments, accept(site))[0] == 0


def test_a_recording_that_lacks_episodes_of_its_plan_is_incomplete(site, recording):
    site.leg(**LEG)
    journal = shutil.copytree(recording, site.path / "cut") / "episodes.jsonl"
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])

    assert gate(site, "--leg-from=cut")[:2] == (1, "incomplete")
    assert "the recording lacks 11 of the episodes" in site.summary["verdict"]["reasons"][0]


def test_a_check_of_a_recording_never_takes_the_night_s_place(site):
    site.quiz(**LEG | {"tasks": 2})
    site.pytest("--leg=night")
    night = (site.path / "abgate-runs/night/latest").resolve()
    site.pytest("--leg=night", f"--leg-from={night}", spoiled("adds_a_field"))
    site.abgate_in_process("collect", "abgate-runs", "--json=all.json")
    rows = json.loads((site.path / "all.json").read_text())["legs"]

    assert (site.path / "abgate-runs/night/latest").resolve() == night
    assert [(row["suite"], row["status"]) for row in rows] == [("quiz", "ok"), ("recorded", "changed")]
    assert [site.abgate_in_process("collect", "abgate-runs", *gated).code for gated in ((), ["--gate"])] == [0, 1]
    shutil.rmtree(night)
    result = site.abgate_in_process("collect", "abgate-runs", "--expect=night")
    assert (result.code, "1 never reported" in result.output) == (1, True)


def test_abgate_up_restarts_a_gateway_whose_build_it_cannot_tell(site):
    site.leg(**LEG, suite="conformance", domains="shapes")
    site.write("build", "nothing")
    wrapper = site.write("start.sh", f'#!/bin/sh\nexec {sys.executable} {SUPPORT / "spoiler.py"} "$(cat build)" "$@"\n')
    wrapper.chmod(0o755)
    arguments = (f"--leg-set=candidate.gateway_command={wrapper}",)
    up = site.start("abgate", "up", "night", *arguments)
    up.wait_for_output("now attaches")
    before = gate(site, *arguments, "-k", "no-call")
    site.write("build", "adds_a_field")
    after = gate(site, *arguments, "-k", "no-call")
    up.process.terminate()

    assert (before[1], after[1]) == ("parity", "changed")
    assert "the gateway of baseline" not in up.finish().output


def test_each_kind_of_the_wider_cases_finds_a_gateway_that_is_spoiled_in_that_way(site):
    site.leg(
        suite="conformance", model="scripted-qwen", candidate=arm("smg"), apis="chat,responses,messages,completions"
    )
    wanted = {
        "field-top-k-whole": "top_k is not set",
        "grammar-regex-whole": "the grammar of the field regex was altered",
        "most-top-logprobs-whole": "too many",
        "completions-plain-text-whole": "text was added to a prompt",
        "responses-input-as-text-whole": "missing from the prompt",
        "messages-system-as-blocks-whole": "missing from the prompt",
        "slip-foreign-markup-whole": "the content is",
        "choice-none-defied-whole": "although tool_choice is none",
        "json-object-whole": "forbids the right answer",
    }
    chosen = " or ".join(f"task-{name}" for name in [*wanted, "one-call-whole"])
    site.run(spoiled("spoils_what_the_wider_cases_ask"), "-k", chosen)
    reports = {name: ElementTree.tostring(case, encoding="unicode") for name, case in site.junit().items()}

    assert sorted(each["task"] for each in site.summary["lost"]) == sorted(wanted)
    assert [name for name, words in wanted.items() if words not in reports[f"task-{name}.t0"]] == []
