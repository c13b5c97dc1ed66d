"""Which of a conformance run's failures count against the candidate."""

import json

import pytest

from pytest_abgate.judge.replies import misreadings
from pytest_abgate.records import (
    Call,
    Cases,
    Episode,
    Fault,
    KnownFailure,
    PairKey,
    Reply,
    Request,
    Transcript,
    Turn,
    Usage,
)
from pytest_abgate.report.summarize import summarize
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from tests.support.site import ROOT


def reply_with(arguments, **more):
    calls = (Call(name="f", arguments=json.dumps(arguments), id="1"),) if arguments else ()
    return Reply(calls=calls, finish="tool_calls" if calls else "stop", **more)


def turn(arguments, **more):
    reply, expected = reply_with(arguments, **more), reply_with({"id": "7", "note": " a "})
    faults = tuple(each.fault for each in misreadings(Request(tools=None), reply, expected))
    return Turn(reply=reply, faults=faults, exact=True)


EXACT = turn({"id": "7", "note": " a "})
RETYPED = turn({"id": 7, "note": " a "})
RETYPED_AND_TRIMMED = turn({"id": 7, "note": "a"})
RETYPED_WITH_A_TAG = turn({"id": 7, "note": " a "}, content="</think>")
LOST = turn(None)
RESET = EXACT.model_copy(update={"faults": (Fault(name="connection_error", detail="HTTP 502"),)})


def summary_of(cases, known=(), with_prompts=()):
    """`cases` has each case's turn on the baseline and on the candidate."""
    manifest = RunFolder(ROOT / "tests/runs/format-1-conformance").manifest()
    rules = manifest.rules.model_copy(update={"cases": Cases(known=known, with_prompts=with_prompts)})
    keys = tuple(PairKey("shapes", name, 0) for name in cases)
    turns = {(role, key): cases[key.task][side] for key in keys for side, role in enumerate(manifest.roles)}
    episodes = {
        (role, key): Episode(arm=role, **key._asdict(), reward=float(each.reply == EXACT.reply), agent=Usage(calls=1))
        for (role, key), each in turns.items()
    }
    records = RunRecords(
        manifest.model_copy(update={"rules": rules, "pairs": keys, "baseline": manifest.candidate}),
        episodes,
        lambda episode: Transcript(turns=(turns[episode.arm, episode.key],)),
    )
    return summarize(Results(records))


@pytest.mark.parametrize(
    ("baseline", "candidate", "causes", "state"),
    [
        (RETYPED, RETYPED, [], "parity"),
        (RETYPED, EXACT, [], "parity"),
        (RETYPED, LOST, ["lost_call"], "regression"),
        (RETYPED, RETYPED_AND_TRIMMED, ["altered_value"], "regression"),
        (RETYPED, RETYPED_WITH_A_TAG, ["reasoning_in_content"], "regression"),
        (RETYPED_AND_TRIMMED, RETYPED, ["altered_value"], "changed"),
        (RETYPED, turn({"id": 8, "note": " a "}), ["altered_value"], "changed"),
    ],
)
def test_a_case_that_the_baseline_fails_excuses_only_the_same_reply(baseline, candidate, causes, state):
    summary = summary_of({"plain": (EXACT, EXACT), "c": (baseline, candidate)})

    assert ([loss.cause for loss in summary.lost], summary.verdict.state) == (causes, state)
    assert any(each.status == "mended" for each in summary.defects) == (candidate is EXACT)


def test_a_run_in_which_both_arms_fail_every_test_is_incomplete():
    assert summary_of({"a": (RETYPED, RETYPED), "b": (LOST, LOST)}).verdict.state == "incomplete"


def test_a_run_whose_prompts_were_not_compared_is_incomplete():
    verdict = summary_of({"c": (EXACT, EXACT)}, with_prompts=("c",)).verdict

    assert (verdict.state, "prompts were not compared" in verdict.reasons[0]) == ("incomplete", True)


def test_a_known_defect_hides_no_other_in_the_same_reply():
    known = (KnownFailure(pattern="c", cases=("c",), fault="altered_value"),)

    assert summary_of({"c": (EXACT, RETYPED)}, known).verdict.state == "parity"
    assert summary_of({"c": (EXACT, RETYPED_WITH_A_TAG)}, known).verdict.state == "regression"


def test_nothing_is_measured_if_every_arm_fails_the_plainest_call():
    verdict = summary_of({"one-call-whole": (LOST, LOST), "c": (EXACT, EXACT)}).verdict

    assert (verdict.state, "script.family" in verdict.reasons[0]) == ("incomplete", True)


def test_connection_errors_fail_no_case_but_decide_by_their_number():
    assert summary_of({"c": (EXACT, RESET)}).verdict.state == "parity"
    assert summary_of({f"c{n}": (EXACT, RESET) for n in range(8)}).verdict.cause_names == ("connection_error",)
