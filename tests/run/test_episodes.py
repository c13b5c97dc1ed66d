"""What the episode runner makes of each way in which an arm or a player can fail."""

import pytest
from aiohttp import web

from pytest_abgate import Cue, HarnessFailed, RunError, Scored, Step, ToolCall, Unmeasured, UnusableReply, fault
from pytest_abgate.run import episodes
from tests.support.in_process import ask, expect_yes, reply, run_leg

pytestmark = pytest.mark.usefixtures("in_process")


def error(status, message):
    return lambda: web.json_response({"error": {"message": message}}, status=status)


def ending_with(ending):
    """A player that asks its question, and then returns or raises this."""

    async def play(episode):
        await ask(episode)
        if isinstance(ending, Exception):
            raise ending
        return ending

    return play


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (error(400, "bad request"), "http_error at turn 1: HTTP 400: bad request"),
        (error(500, "oops"), "http_error at turn 1: HTTP 500"),
        (error(400, "This model's maximum context length is 8"), "context overflow: HTTP 400"),
        (error(200, "no"), "http_error at turn 1: HTTP 200 without a completion"),
    ],
)
def test_a_live_arm_s_bad_answer_scores_0_at_the_first_attempt_although_the_player_raises(tmp_path, answer, cause):
    run = run_leg(tmp_path, candidate=answer)
    lost = run.episodes[-1]

    assert [each.reward for each in run.episodes] == [1, 1, 1, 0]
    assert (lost.blame, lost.attempt) == ("arm", 1)
    assert lost.cause.startswith(cause)
    assert run.summary.incomplete == {}


def test_a_refused_key_is_an_outage_and_no_score(tmp_path):
    run = run_leg(tmp_path, candidate=error(401, "who are you?"))
    last = run.episodes[-1]

    assert (last.reward, last.blame, last.attempt) == (None, "outage", episodes.ATTEMPTS)
    assert run.summary.verdict.state == "incomplete"


def test_a_player_that_raises_over_a_faulty_reply_gives_the_arm_no_second_chance(tmp_path):
    async def play(episode):
        return Scored(float((await ask(episode))["choices"][0]["message"]["content"].startswith("Yes")))

    last = run_leg(tmp_path, play=play, candidate=lambda: reply(None)).episodes[-1]

    assert (last.reward, last.attempt) == (0, 1)
    assert last.cause.startswith("empty_reply at turn 1")


@pytest.mark.parametrize(
    ("ending", "reward", "attempts", "cause"),
    [
        (UnusableReply("it is no number"), 0, 1, "it is no number"),
        (HarnessFailed("out of memory"), None, 3, "the harness crashed: out of memory"),
        (Unmeasured("the sandbox was lost"), None, 3, "the sandbox was lost"),
        (Unmeasured("too few replies", final=True), None, 1, "too few replies"),
        (KeyError("typo"), None, 3, "KeyError: 'typo'"),
        (Scored(float("nan")), None, 3, "not a finite number"),
        (Scored("1"), None, 3, "not a finite number"),
        (1.0, None, 3, "not an ending such as Scored(1.0)"),
    ],
)
def test_each_ending_has_its_score_and_its_number_of_attempts(tmp_path, ending, reward, attempts, cause):
    run = run_leg(tmp_path, "tasks=1", play=ending_with(ending))

    assert [(each.reward, each.attempt) for each in run.episodes] == [(reward, attempts)] * 2
    assert cause in run.episodes[0].cause
    assert not (tmp_path / "run" / "ending.json").exists()


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: Scored(0, "wrong"), "a tuple of strings"),
        (lambda: ToolCall("f", '{"a": 1}'), "have to be a dict"),
        (lambda: Cue("1", calls=ToolCall("f", {})), "(call,)"),
    ],
)
def test_a_player_s_slip_in_a_type_is_named_and_is_no_score(tmp_path, mistake, complaint):
    async def play(episode):
        return mistake()

    first = run_leg(tmp_path, "tasks=1", play=play).episodes[0]

    assert (first.reward, complaint in first.cause) == (None, True)


def test_a_step_takes_numbers_among_its_arguments():
    assert Step("server", ("serve", "--port", 80), 80).shell() == "serve --port 80"


def test_a_player_can_end_the_run_on_purpose(tmp_path):
    verdict = run_leg(tmp_path, play=ending_with(RunError("the licence has run out"))).summary.verdict

    assert verdict.state == "incomplete"
    assert "the licence has run out" in verdict.reasons[0]


def test_a_reward_without_a_call_to_the_arm_is_no_score(tmp_path):
    async def play(episode):
        return Scored(1.0)

    run = run_leg(tmp_path, play=play)

    assert {each.reward for each in run.episodes} == {None}
    assert "never called the arm" in run.episodes[0].cause


def test_an_api_without_a_wire_is_refused_and_not_blamed_on_the_arm(tmp_path):
    async def play(episode):
        await ask(episode, "embeddings")
        return Scored(0.0)

    run = run_leg(tmp_path, play=play)

    assert {(each.reward, each.blame) for each in run.episodes} == {(None, "harness")}
    assert "/v1/embeddings, an API that the tap cannot read. Have it call /v1/chat/completions" in run.episodes[0].cause


def test_an_added_fault_is_named_with_its_advice_and_is_kept_in_the_saved_run(tmp_path):
    @fault(meaning="The reply shouts.", advice="the volume")
    def shouting(request, reply):
        return "all capitals" if reply.content.isupper() else None

    run = run_leg(tmp_path, play=expect_yes, candidate=lambda: reply("YES."), faults=[shouting])
    (turn,) = run.transcript(run.episodes[-1]).turns

    assert [each.name for each in turn.faults] == ["shouting"]
    assert [(each.task, each.cause) for each in run.summary.lost] == [("1", "shouting")]
    assert "the volume" in run.summary.verdict.causes[0]
