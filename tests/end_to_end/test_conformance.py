"""The conformance suite, on real SMG beside the faultless frontend."""

import json
import re

import pytest

from pytest_abgate.scripted import o200k
from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.suites.conformance.builtin_cases import BUILT_IN
from tests.support.families import HERMES, LEGS, SMG_DEFECTS, defects

GROUPS = (*BUILT_IN, "sampling", "grammars", "edges")
CONFORMANCE = ("--leg-set", "suite=conformance", "--leg-set", "baseline.kind=scripted", "--leg-dir=run")
SMALL = ("--leg", "qwen3.6", *CONFORMANCE, "--leg-set", "cases=cases.toml", "--leg-set", "domains=shapes,custom")
CASES = r"""
[[case]]
name = "sku"
tools = [{ name = "find", parameters = { type = "object", properties = { sku = { enum = ["7", "8"] } } } }]
calls = [{ name = "find", arguments = '{"sku": "7"}' }]

[[case]]
name = "spelled-out"
tools = [{ name = "ping" }]
output = "<tool_call><function=ping></function></tool_call>"
calls = [{ name = "ping" }]

[[case]]
name = "for-another-family"
families = ["kimi"]
"""
KNOWN = """
[[known]]
case = "sku"
fault = "altered_value"
[[known]]
case = "unclosed-think-*"
[[known]]
case = "legs.toml::qwen3.6::shapes::task-unknown-tool-stream*.t0"
[[known]]
case = "one-call"
"""


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_runs_on_real_smg_and_its_defects_are_named(site, family):
    site.starter()
    sample = "" if family == "qwen" else "whole or one-call or unknown-tool or short-text"
    result = site.pytest(*LEGS[family], *CONFORMANCE, "-k", sample)
    summary = site.summary

    assert result.code == 0
    assert summary["coverage"]["scored"] >= (150 if sample else 450)
    assert summary["verdict"]["state"] == "regression"
    assert summary["baseline"]["faults"] == {}
    # Frontends render harmony's prompt with code of their own, which the scripted arm lacks.
    assert ("has no prompt to compare with" in str(summary["defects"])) == (family == "harmony")
    assert set(summary["cases"]) == {*GROUPS, "retail", "airline", "telecom"}
    assert defects(summary).items() >= SMG_DEFECTS[family].items()
    assert not defects(summary).keys() & {
        "one-call-whole",
        "one-call-stream1",
        "no-call-whole",
        "r-get_order_details-whole",
    }


@pytest.mark.slow
def test_an_arm_against_itself_shows_no_difference_and_what_both_fail_is_shown_as_that(site):
    site.starter()
    same = ("baseline.kind=smg", "baseline.tool_parser=qwen_xml", "domains=values,schemas,shapes,requests")
    result = site.pytest("--leg", "qwen3.6", *CONFORMANCE, *(f"--leg-set={each}" for each in same), "--leg-gate", "-v")
    counts = site.summary["cases"].values()

    assert (result.code, site.summary["verdict"]["state"]) == (0, "parity")
    assert sum(each["new"] + each["baseline_fails"] + each["differ"] for each in counts) == 0
    assert "task-unclosed-think-whole.t0 PASSED (both fail)" in result.output
    assert "task-own-markup-whole.t0 PASSED (arms agree)" in result.output
    assert "prompt_changed" not in result.output


@pytest.mark.slow
def test_a_failure_is_a_bug_report_whose_command_reproduces_it_and_two_runs_agree(site):
    site.starter()
    site.write("cases.toml", CASES)
    result = site.pytest(*SMALL, "--leg-gate", "-v")
    report = (site.folder / "failures.md").read_text().partition("### custom task-sku-whole.t0")[2].partition("#")[0]

    assert result.code == 1
    assert "altered_value: text became a number, in 4 tests; smallest at custom task-sku-whole.t0" in result.output
    assert site.summary["cases"]["custom"].items() >= {"tests": 8, "exact": 4, "new": 4}.items()
    for part in (r"<parameter=sku>\n7\n", '"enum": ["7", "8"]', '{"sku": "7"}', r"{\"sku\":7}", "smg 1.13.0"):
        assert part in report
    rerun = site.pytest(*re.search(r"rerun: `pytest (.*)`", report)[1].split())
    assert rerun.counts == {"xfailed": 1}

    first = site.summary
    site.pytest(*SMALL, "--leg-dir=again")
    again = json.loads((site.path / "again/summary.json").read_text())
    assert (again["lost"], again["cases"], again["verdict"]) == (first["lost"], first["cases"], first["verdict"])


@pytest.mark.slow
def test_known_failures_do_not_trip_the_gate_and_mended_ones_are_pointed_out(site):
    site.starter()
    site.write("cases.toml", CASES + KNOWN)
    result = site.pytest(*SMALL, "--leg-gate", "-v")

    assert (result.code, result.counts["xfailed"], site.summary["verdict"]["state"]) == (0, 11, "parity")
    assert 'mended: the known failure "one-call" passes now. Remove it' in result.output
    assert result.output.count("mended") == 1
    site.write("cases.toml", CASES + KNOWN.replace("altered_value", "lost_call"))
    assert site.pytest(*SMALL, "--leg-gate", "--leg-resume").code == 1


@pytest.mark.slow
def test_a_tau2_legs_domains_leave_the_parser_cases_in_and_the_other_commands_work(site):
    site.starter()
    options = (*CONFORMANCE[:4], "--leg-set", "domains=retail")
    collected = site.pytest("--leg", "qwen3.6", *options, "--collect-only", "-q").output

    assert {line.split("::")[2] for line in collected.splitlines() if "::task-" in line} == {*GROUPS, "retail"}
    assert site.abgate("doctor", "qwen3.6", *options).code == 0
    assert "One difference decides" in site.abgate("plan", "qwen3.6", *options).output


@pytest.mark.parametrize(
    ("setting", "state"), [("candidate.chat_template=own.jinja", "parity"), ("chat_template=both.jinja", "changed")]
)
@pytest.mark.slow
def test_a_changed_prompt_fails_unless_the_arms_were_given_different_templates(site, setting, state):
    own = "{% for m in messages %}{{ m.content or '' }}\n{% endfor %}"
    own += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    site.write("own.jinja", own)
    # Only this one shows what the frontend hands to the template: SMG a null, and the scripted arm an empty text.
    site.write("both.jinja", own.replace("m.content or ''", "m.content"))
    site.starter()
    result = site.pytest("--leg", "qwen3.6", *CONFORMANCE, "-k", "history-call", f"--leg-set={setting}", "-v")

    assert site.summary["verdict"]["state"] == state
    assert ("finding: prompt_changed" in result.output) == (state == "parity")


def test_a_bad_cases_file_gives_one_line_and_exit_4(site):
    site.starter()
    site.write("cases.toml", '[[case]]\nname = "one-call"')
    result = site.pytest(*SMALL)

    assert (result.code, len(result.output.strip().splitlines())) == (4, 1)
    assert 'there is already a case named "one-call"' in result.output


@pytest.mark.slow
def test_a_real_tokenizer_and_template_are_used_where_they_are_on_disk(site, smollm):
    site.starter()
    site.env["HF_HUB_CACHE"] = str(smollm)
    result = site.pytest(
        *HERMES, *CONFORMANCE, "--leg-set=model=HuggingFaceTB/SmolLM2-135M-Instruct", "-k", "one-call or unicode"
    )
    turn = json.loads((site.folder / "transcripts/candidate/shapes/task-one-call-whole.t0.json").read_text())["turns"][
        0
    ]

    assert "The tokenizer and chat template are the real ones" in result.output
    assert site.summary["lost"] == []
    assert "prompt_changed" not in site.summary["candidate"]["faults"]
    assert turn["reply"]["completion_tokens"] < 60


def test_harmony_without_its_vocabulary_names_the_remedy(site):
    site.starter()
    site.write("conftest.py", "from pytest_abgate.scripted import o200k\no200k.find = lambda: None\n")
    result = site.pytest("--leg", "gpt-oss", *CONFORMANCE)

    assert result.code == 4
    assert f"name that in {o200k.FOLDER_VARIABLE}" in result.output


@pytest.mark.parametrize(
    ("family", "markup"),
    [
        ("qwen", "<tool_call>\n<function=f>\n<parameter=id>\n0042\n</parameter>\n</function>\n</tool_call>"),
        ("deepseek", '<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="id" string="true">0042</｜DSML｜parameter>'),
        ("minimax", '<minimax:tool_call>\n<invoke name="f">\n<parameter name="id">0042</parameter>\n</invoke>'),
        ("kimi", '<|tool_call_begin|>functions.f:3<|tool_call_argument_begin|>{"id": "0042"}<|tool_call_end|>'),
        ("glm", "<tool_call>f<arg_key>id</arg_key><arg_value>0042</arg_value></tool_call>"),
        ("hermes", '<tool_call>\n{"name": "f", "arguments": {"id": "0042"}}\n</tool_call>'),
        ("harmony", 'commentary to=functions.f <|constrain|>json<|message|>{"id": "0042"}<|call|>'),
    ],
)
def test_each_family_writes_its_own_markup(family, markup):
    assert markup in FAMILIES[family].write(Output("Hm.", calls=(ToolCall("f", {"id": "0042"}, earlier=3),)))


@pytest.mark.slow
def test_a_case_that_fails_only_once_is_called_flaky_and_is_a_defect_all_the_same(site):
    states = []
    for times in (1, 2):
        site.candidate.set(match="parallel-whole", say="No.", after=0, times=times * 2 - 1)
        site.leg(suite="conformance", model="scripted-qwen", domains="shapes", candidate=site.candidate.scripted_arm())
        result = site.run("-k", "task-parallel-whole", f"--leg-dir=run-{times}", "-v")
        states.append(("finding: flaky" in result.output, "verdict: regression" in result.output))

    assert states == [(True, True), (False, True)]
