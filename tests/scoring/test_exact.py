"""Which of a conformance run's failures count against the candidate."""

import json

import pytest

from pytest_abgate.records import Call, Cases, Episode, Fault, KnownFailure, PairKey, Reply, Request, Transcript, Turn
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.records import RunRecords
from pytest_abgate.results.summarize import summarize
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.suites.conformance import judge
from pytest_abgate.suites.conformance.case import Case
from tests.support.site import ROOT

CASE = Case(name="c", reasoning="", calls=[{"name": "f", "arguments": {"id": "7", "note": " a "}}])


def turn(arguments, **more):
    calls = (Call(name="f", arguments=json.dumps(arguments), id="1"),) if arguments else ()
    reply = Reply(calls=calls, finish="tool_calls" if calls else "stop", **more)
    return Turn(reply=reply, faults=judge.faults(Request(tools=None), reply, CASE), exact=True)


EXACT = turn({"id": "7", "note": " a "})
RETYPED = turn({"id": 7, "note": " a "})
RETYPED_AND_TRIMMED = turn({"id": 7, "note": "a"})
RETYPED_WITH_A_TAG = turn({"id": 7, "note": " a "}, content="</think>")
LOST = turn(None)
RESET = EXACT.model_copy(update={"faults": (Fault(name="connection_error", detail="HTTP 502"),)})


def summary_of(cases, known=()):
    """`cases` has each case's turn on the baseline and on the candidate."""
    manifest = RunFolder(ROOT / "tests/runs/format-1-conformance").manifest()
    rules = manifest.rules.model_copy(update={"cases": Cases(known=known)})
    keys = tuple(PairKey("shapes", name, 0) for name in cases)
    turns = {(role, key): cases[key.task][side] for key in keys for side, role in enumerate(manifest.roles)}
    episodes = {
        (role, key): Episode(arm=role, **key._asdict(), reward=float(each.reply == EXACT.reply))
        for (role, key), each in turns.items()
    }
    records = RunRecords(
        manifest.model_copy(update={"rules": rules, "pairs": keys}),
        episodes,
        lambda episode: Transcript(turns=(turns[episode.arm, episode.key],)),
    )
    return summarize(Results(records))


@pytest.mark.parametrize(
    ("baseline", "candidate", "causes"),
    [
        (RETYPED, RETYPED, []),
        (RETYPED, LOST, ["lost_call"]),
        (RETYPED, RETYPED_AND_TRIMMED, ["altered_value"]),
        (RETYPED, RETYPED_WITH_A_TAG, ["reasoning_in_content"]),
        (RETYPED_AND_TRIMMED, RETYPED, []),
    ],
)
def test_another_defect_in_a_case_that_both_arms_fail_is_a_new_one(baseline, candidate, causes):
    summary = summary_of({"c": (baseline, candidate)})

    assert [loss.cause for loss in summary.lost] == causes
    assert summary.verdict.state == ("regression" if causes else "parity")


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
