"""Conformance on a server whose model cannot be scripted."""

import json

import pytest
from aiohttp import web

from pytest_abgate import InputError
from pytest_abgate.scripted import frontend
from pytest_abgate.scripted.cue import Output, ToolCall
from tests.support import standin

LEG = {"suite": "conformance", "baseline": None}


def server(*, ignores=(), writes=None, spoils=lambda reply: None):
    """A faultless frontend, over a model that does what it likes unless a grammar stops it."""

    def answer(call):
        request = {key: value for key, value in call.request.items() if key not in ignores}
        try:
            frontend.check_request(request)
        except (ValueError, LookupError, TypeError) as error:
            return web.json_response({"error": {"message": str(error)}}, status=400)
        output = writes or within_the_grammar(request)
        call.reply = frontend.whole_completion(request, output, standin.MODEL, "A prompt.")
        return spoils(call.reply)

    return answer


def within_the_grammar(request):
    choice = request.get("tool_choice")
    if request.get("response_format"):
        return Output(text='{"town": "Oslo"}')
    if request.get("tools"):
        name = choice["function"]["name"] if isinstance(choice, dict) else "get_weather"
        return Output(calls=(ToolCall(name, {"town": 5}),) * (1 + request.get("parallel_tool_calls", True)))
    return Output(text="Hello, I count 1, 2, 3, 4 and <tool_call> so on.")


def kinds(summary):
    return {each.kind for each in summary.defects}


def test_a_right_server_passes_whatever_its_model_writes_and_gets_no_cue(night):
    seen = []
    night.candidate.behaviour = lambda call: seen.append(call.request) or server()(call)
    summary = night.run(suite="conformance", baseline={"kind": "scripted"})

    assert (summary.verdict.state, summary.baseline, kinds(summary)) == ("parity", None, set())
    assert summary.coverage.scored >= 50
    assert "[cue]" not in json.dumps(seen)
    assert "do not apply: values, schemas, thinking" in summary.notices[0]
    assert "/v1/messages is not served" in str(summary.verdict.findings)


@pytest.mark.parametrize(
    ("field", "kind"),
    [
        ("tool_choice", "a call came back although tool_choice is none"),
        ("tool_choice", "a forced call is of another tool"),
        ("tools", "a valid request got the status 400 (tool_choice cannot be met with the tools on offer)"),
        ("parallel_tool_calls", "several calls came back although parallel calls are off"),
        ("response_format", "the answer does not fit its schema"),
        ("stop", "a stop string is in the reply"),
        ("max_completion_tokens", "the token limit was exceeded"),
        ("n", "the number of choices is wrong"),
        ("logprobs", "logprobs leave out tokens of the text"),
        ("temperature", "an invalid request was accepted"),
    ],
)
def test_a_field_that_the_server_ignores_is_a_defect(night, field, kind):
    night.candidate.behaviour = server(ignores=[field])
    summary = night.run(**LEG, apis="chat")

    assert (summary.verdict.state, kind in kinds(summary)) == ("regression", True)


def never_says_length(reply):
    for choice in reply["choices"]:
        choice["finish_reason"] = choice["finish_reason"].replace("length", "stop")


@pytest.mark.parametrize(
    ("spoils", "kind"),
    [
        (never_says_length, "cut output is not marked"),
        (lambda reply: reply["usage"].update(dict.fromkeys(reply["usage"], 0)), "usage miscounts the prompt"),
        (lambda reply: reply["choices"][0]["message"].update(role="bot"), "the reply does not have the role assistant"),
    ],
)
def test_a_wrong_reply_is_a_defect(night, spoils, kind):
    night.candidate.behaviour = server(spoils=spoils)

    assert kind in kinds(night.run(**LEG, apis="chat", domains="shapes"))


@pytest.mark.parametrize("reasoning", ["Hm.", "Hm. " * 300], ids=["ends", "runs on"])
def test_a_model_that_never_comes_to_its_answer_is_no_defect_of_the_server(night, reasoning):
    night.candidate.behaviour = server(writes=Output(reasoning=reasoning))
    summary = night.run(**LEG, apis="chat", domains="requests, formats")

    assert (kinds(summary), summary.coverage.skipped) == (set(), 10)


def test_two_running_servers_are_not_held_to_each_other_s_replies(night):
    night.baseline.behaviour, night.candidate.behaviour = server(), server(writes=Output(text="Something else again."))

    assert night.run(suite="conformance", domains="shapes, stops").verdict.state == "parity"


def test_a_running_baseline_beside_a_scripted_candidate_is_refused(night):
    with pytest.raises(InputError, match="cannot stand behind the baseline, which is a url arm"):
        night.run(suite="conformance", candidate={"kind": "scripted"})


@pytest.mark.slow
def test_one_command_needs_only_a_url_and_a_model(night, site):
    night.candidate.behaviour = server(ignores=["stop"])
    result = site.abgate("conformance", night.candidate.http.make_url("/"), "m", "--", "-k", "stops")
    rerun = next(line for line in result.output.splitlines() if line.startswith("    pytest "))

    assert (result.code, "a stop string is in the reply" in result.output) == (1, True)
    assert site.pytest(*rerun.split()[1:]).counts == {"xfailed": 1}
