"""The user's own requests: how lines are read, and what the verdict makes of them."""

import itertools
import json

import pytest

from pytest_abgate import InputError, read_run
from pytest_abgate.cli.main import main
from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.suites.requests.lines import UnusableLineError, read_line
from pytest_abgate.suites.requests.suite import RequestsSuite
from tests.support.night import error, when
from tests.support.requests import CALL, TOOLS, asking, completion, write_lines

HELLO = asking("Hello")
SCRIPTED = {"baseline": {"kind": "scripted"}, "candidate": {"kind": "scripted"}}
STREAM = 'data: {"choices": [{"delta": {"content": "H"}}]}\n\ndata: {"choices": [{"delta": {"content": "i"}}]}'


def run(night, *lines, **keys):
    write_lines(night.folder / "log.jsonl", *lines)
    return night.run(**{"suite": "requests", "requests": "log.jsonl", "tasks": 1} | keys)


@pytest.mark.parametrize(
    "line",
    [
        HELLO,
        {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": HELLO},
        {"request": json.dumps(HELLO), "response": None},
        {
            "request": {
                "headers": {"Authorization": "Bearer sk-secret"},
                "path": "/v1/chat/completions?a",
                "body": HELLO,
            }
        },
        {"request_body": HELLO, "status": 500, "response_body": "Internal Server Error"},
        {"messages": HELLO["messages"], "model_parameters": {"model": "m"}, "metadata": {"user_api_key": "sk-secret"}},
        HELLO | {"extra_headers": {"x-api-key": "sk-secret"}, "metadata": {"headers": {"key": "sk-secret"}}},
        HELLO | {"api_key": "sk-secret", "litellm_call_id": "1", "response": {"error": {"message": "no"}}},
    ],
)
def test_each_form_of_a_line_gives_the_same_body_and_no_key(line):
    wire, body, meaning = read_line(json.dumps(line))

    assert (wire.name, body, meaning) == ("chat", HELLO, None)


@pytest.mark.parametrize(
    ("line", "api"),
    [
        ({"input": "Hello"}, "responses"),
        ({"prompt": "Hello"}, "completions"),
        (HELLO | {"system": "Be brief."}, "messages"),
        (HELLO | {"tools": [{"name": "a", "input_schema": {}}]}, "messages"),
        ({"url": "https://example.test/v1/messages", "body": HELLO}, "messages"),
        (HELLO | {"max_tokens": 5, "thinking": {"type": "enabled"}}, "chat"),
    ],
)
def test_a_line_s_api_is_told_by_its_path_or_its_shape(line, api):
    assert read_line(json.dumps(line)).wire.name == api


@pytest.mark.parametrize(
    ("response", "meaning"),
    [
        (completion(content="Hi", reasoning="Hm"), Output(text="Hi", reasoning="Hm")),
        ({"status_code": 200, "body": completion(tool_calls=[CALL])}, Output(calls=(ToolCall("get", {"id": "7"}),))),
        (STREAM, Output(text="Hi")),
        ([{"choices": [{"delta": {"content": "Hi"}}]}], Output(text="Hi")),
        ({"type": "message", "content": [{"type": "text", "text": "Hi"}]}, Output(text="Hi")),
    ],
)
def test_a_logged_response_gives_what_the_model_meant(response, meaning):
    assert read_line(json.dumps({"request": HELLO, "response": response})).meaning == meaning


IMAGE = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(HELLO)[:-9], "is cut off"),
        ("INFO starting", "is not JSON"),
        ([HELLO], "is not a JSON object"),
        ({"level": "info"}, "holds no request"),
        ({"request": json.dumps(HELLO)[:-9]}, "not a whole JSON object"),
        (asking("Once... (litellm_truncated skipped 900 chars) ...end"), "its logger cut short"),
        (asking("Once upon…[truncated 900 characters]"), "its logger cut short"),
        (asking([IMAGE]), "holds an image"),
        (asking([{"image_url": "http://127.0.0.1:9/a.png"}]), "holds an image"),
        (asking([{"type": "tool_result", "content": [{"type": "image", "source": {}}]}]), "holds an image"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, r"not text \(input_file\)"),
        ({"input": "a", "tools": [{"type": "mcp", "server_url": "http://127.0.0.1:9"}]}, "the server would run"),
        ({"input": "a", "previous_response_id": "resp_1"}, "has previous_response_id"),
        ({"url": "/v1/embeddings", "body": {"input": "a"}}, "is for an API other than"),
        ({"request": HELLO, "response": "Hi"}, "a response that cannot be read"),
    ],
)
def test_a_line_that_cannot_be_used_has_its_cause(line, cause):
    with pytest.raises(UnusableLineError, match=cause):
        read_line(line if isinstance(line, str) else json.dumps(line))


def test_equal_requests_are_sent_once_and_with_the_leg_s_model(night):
    seen = []
    night.candidate.behaviour = lambda call: seen.append(call.request)
    summary = run(night, HELLO, asking("Other"), {"body": HELLO | {"model": "gpt"}})

    assert sorted(seen, key=str) == [HELLO, asking("Other")]
    assert summary.notices == ("1 line repeated an earlier request, and did not become a test.",)
    assert (summary.verdict.state, "only the statuses" in summary.verdict.reasons[0]) == ("inconclusive", True)


def test_one_request_that_only_the_candidate_refuses_is_a_regression_on_that_line(night):
    night.candidate.behaviour = when(lambda call: "Other" in str(call.request), error(400, "unknown field"))
    summary = run(night, HELLO, "", asking("Other"))

    assert (summary.verdict.state, [each.task for each in summary.lost]) == ("regression", ["line-3"])
    assert "unknown field" in summary.lost[0].detail
    assert read_run(night.run_folder).summary.verdict == summary.verdict


def test_a_real_arm_whose_retries_succeed_is_a_regression_by_its_connection_errors(night):
    calls = itertools.count()
    night.candidate.behaviour = when(lambda call: next(calls) % 2, error(502))
    verdict = run(night, *(asking(f"Hello {number}") for number in range(12)), concurrency=1).verdict

    assert (verdict.state, verdict.cause_names) == ("regression", ("connection_error",))


def test_a_file_whose_requests_are_all_refused_measured_nothing(night):
    summary = run(night, HELLO | {"temperature": -1}, **SCRIPTED)

    assert summary.verdict.state == "incomplete"
    assert "both arms refused every request (HTTP 400" in summary.verdict.reasons[0]


def test_unusable_lines_are_counted_and_a_refusal_by_both_arms_is_the_same(night, capsys):
    logged = {"request": asking("Get it", tools=TOOLS), "response": completion(tool_calls=[CALL])}
    summary = run(night, logged, HELLO | {"temperature": -1}, asking([IMAGE]), max_unscored=0.4, **SCRIPTED)
    manifest = json.loads((night.run_folder / "manifest.json").read_text())

    assert (summary.verdict.state, summary.cross_check.same, summary.cross_check.turns) == ("parity", 2, 2)
    assert summary.verdict.reasons[-1] == "both arms refuse 1 request; first at log task-line-2.t0"
    assert (summary.coverage.scored, summary.coverage.unusable) == (2, ("line 3 of log.jsonl holds an image",))
    assert not [path for path in night.run_folder.rglob("*") if path.is_file() and b"Get it" in path.read_bytes()]

    manifest["rules"]["max_unscored"] = 0.02
    (night.run_folder / "manifest.json").write_text(json.dumps(manifest))
    assert main(["report", str(night.run_folder)]) == 2
    assert "1 of 3 lines cannot be used" in capsys.readouterr().out


@pytest.mark.parametrize("mode", ["concurrent", "shadow"])
def test_requests_that_arms_have_played_are_cross_checked_and_can_be_checked_again(night, monkeypatch, mode):
    # The scripted arms stand for real ones here, so they have to play.
    monkeypatch.setattr(RequestsSuite, "fitted", lambda suite, leg, kinds, scripted: (leg, kinds))
    played = run(night, HELLO, HELLO | {"temperature": -1}, "{", max_unscored=0.4, mode=mode, **SCRIPTED)
    recording = night.run_folder.rename(night.folder / "recording")
    again = night.run(suite="recorded", recording=recording, tasks=None, **SCRIPTED)

    for summary in (played, again):
        assert (summary.verdict.state, summary.scoring, summary.coverage.scored) == ("parity", "requests", 2)
        assert (summary.cross_check.equivalent, summary.overall.pass1.baseline) == (True, None)
        assert summary.verdict.reasons[-1].startswith("both arms refuse 1 request")


@pytest.mark.parametrize(
    ("lines", "keys", "message"),
    [
        (["[", json.dumps(HELLO) + ",", "]"], {}, "no request can be used: line 1 of log.jsonl is not JSON"),
        ([], {}, "the files are empty"),
        ([HELLO], {"requests": "logs/*.jsonl"}, "there is no such file"),
        ([HELLO], {"baseline": None}, "needs a baseline"),
        ([HELLO], {"scripted": True}, "a url arm cannot run over recorded tokens"),
        ([HELLO, "x" * 16_000_001], {}, "line 2 is over the limit of 16,000,000 characters"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(night, lines, keys, message):
    with pytest.raises(InputError, match=message):
        run(night, *lines, **keys)


def test_a_file_over_the_limit_is_refused_unread(night):
    with (night.folder / "huge.jsonl").open("wb") as file:
        file.truncate(5 << 30)

    with pytest.raises(InputError, match="larger than the limit of 4,096 MiB"):
        run(night, requests="huge.jsonl")
