"""What a night's verdict becomes when its recording or its cross-check holds, fails or is cut short."""

import asyncio
import contextlib
import json
import re
import time

import pytest

from pytest_abgate import read_run
from pytest_abgate.report.files import withdraw_reports
from pytest_abgate.run.turn_check import EpisodeChecker
from pytest_abgate.scripted.mailbox import Mailbox
from pytest_abgate.store.recording import Recording
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.store.writer import RunWriter

SCRIPTED = {"kind": "scripted"}
LEG = {"model": "scripted-qwen", "baseline": SCRIPTED, "candidate": SCRIPTED, "user": {"model": "scripted"}}


def test_equivalence_shows_parity_only_on_enough_conversations_of_equal_engines(night):
    varied = {"wrong_action": 0.3, "quirks": {"text_before_call": 0.5}}
    summary = night.run(**LEG, tasks=3, trials=5, tolerance=0.3, script=varied)
    manifest = json.loads((night.run_folder / "manifest.json").read_text())

    def verdict_with(**changes):
        (night.run_folder / "manifest.json").write_text(json.dumps(manifest | {"rules": manifest["rules"] | changes}))
        return read_run(night.run_folder).summary.verdict

    assert (summary.verdict.state, summary.cross_check.equivalent) == ("parity", True)
    assert 9 <= summary.cross_check.conversations < 15
    assert verdict_with(cross_check=None).state == "inconclusive"
    small = verdict_with(tolerance=0.02)
    assert small.state == "inconclusive"
    assert re.search(r"equivalent on all 90 turns.* 149 would show parity", str(small.reasons))
    unequal = verdict_with(cross_check={"engines_differ": "their tp differs"})
    assert (unequal.state, "since their tp differs" in str(unequal.reasons)) == ("inconclusive", True)


def test_a_night_whose_ids_cannot_be_had_goes_on_and_says_so(night, monkeypatch):
    def broken(mailbox, ticket):
        raise OSError("the disk is full")

    monkeypatch.setattr(Mailbox, "collect", broken)
    summary = night.run(**LEG, tasks=2)

    assert (summary.verdict.state, summary.overall.pass1.candidate) == ("inconclusive", 1)
    assert (summary.cross_check.unchecked, summary.cross_check.equivalent) == (12, False)
    assert "the token ids of 6 of candidate's 6 turns could not be recorded" in str(summary.verdict.findings)


@pytest.mark.parametrize("mode", ["concurrent", "shadow"])
@pytest.mark.parametrize(
    ("error", "reason"),
    [(TimeoutError(), "Raise cross_check_timeout"), (OSError(28, "No space left"), "No space left")],
)
def test_a_night_whose_cross_check_is_cut_short_is_incomplete_until_a_resume(night, monkeypatch, mode, error, reason):
    async def out_of_time(checker, episode):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(EpisodeChecker, "check", out_of_time)
        cut = night.run(**LEG, tasks=2, mode=mode)
    played = read_run(night.run_folder).episodes
    finished = night.resume()

    assert (cut.verdict.state, cut.cross_check.same) == ("incomplete", 0)
    assert reason in str(cut.verdict.reasons)
    assert (finished.verdict.state, finished.cross_check.equivalent) == ("inconclusive", True)
    assert read_run(night.run_folder).episodes == played


def test_the_cross_check_may_take_any_time_while_pairs_keep_finishing(night, monkeypatch):
    check, skipped = EpisodeChecker.check, [0]
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: time.monotonic() + skipped[0])

    async def slowly(checker, episode):
        # The episodes take turns, and each moves the clock on by most of the limit.
        async with one_at_a_time:
            await asyncio.sleep(0.01)
            result = await check(checker, episode)
            skipped[0] += seconds
            await asyncio.sleep(0.01)
            return result

    monkeypatch.setattr(EpisodeChecker, "check", slowly)
    one_at_a_time, seconds = asyncio.Lock(), 1500
    stalled = night.run(**LEG, tasks=4, mode="shadow", cross_check_timeout=1000)
    one_at_a_time, seconds = asyncio.Lock(), 600
    finished = night.resume()

    assert "made no progress for 1000 s" in str(stalled.verdict.reasons)
    assert finished.cross_check.equivalent


def test_a_turn_is_unchecked_if_the_night_s_engine_got_other_settings_than_the_cpu_s(night, monkeypatch):
    collect = Mailbox.collect

    def with_another_default(mailbox, ticket):
        tokens = collect(mailbox, ticket)
        return tokens._replace(settings={**tokens.settings, "repetition_penalty": 1.1})

    async def out_of_time(checker, episode):
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(Mailbox, "collect", with_another_default)
        patch.setattr(EpisodeChecker, "check", out_of_time)
        night.run(**LEG, tasks=1)
    summary = night.resume()

    assert (summary.cross_check.unchecked, summary.cross_check.equivalent) == (6, False)
    assert "did not give its engine the settings that it gave in the run" in str(summary.verdict.findings)


def test_a_turn_that_holds_a_key_keeps_no_ids(night, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "everything that was asked for")  # The model says this in its last turn.
    summary = night.run(**LEG, tasks=1, cross_check=False)
    recording = Recording.open(night.run_folder)
    turns = recording.turns(recording.episodes(recording.manifest.pairs[0])[0])

    assert [turn.tokens is not None for turn in turns] == [True, True, False]
    assert summary.cross_check is None


def test_a_resume_first_withdraws_the_verdict_of_the_sitting_before(night):
    assert night.run().verdict.state == "parity"
    with contextlib.closing(RunWriter(night.run_folder, Secrets(), resume=True)) as writer:
        withdraw_reports(writer, gate=True)

    assert json.loads((night.run_folder / "summary.json").read_text())["verdict"]["state"] == "incomplete"
    assert "<failure" in (night.run_folder / "junit.xml").read_text()
