"""A night is recorded and cross-checked, and its recording is checked again. SMG is real, and the tokens scripted."""

import shutil
import tomllib

import pytest

from tests.support.site import ROOT, Site, wait_for

SMG = {"kind": "smg", "tool_parser": "glm47_moe", "reasoning_parser": "glm45"}
LEG = {"model": "scripted-glm", "tasks": 6, "baseline": {"kind": "scripted"}, "candidate": SMG}
SLIPS_ONCE = {"seed": 4, "quirks": {"unclosed_think": 0.1}}
"""With this seed, the model leaves </think> out in one turn of the six tasks."""
PAIR, TURN = "retail::task-2.t0", 2
DEFECT = {"fault": "call_in_reasoning", "kind": "a call was filed as reasoning", "arm": "candidate", "tests": 1}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The site and the result of a night on which only the candidate's model slipped, once."""
    site = Site(tmp_path_factory.mktemp("night"))
    site.quiz(**LEG | {"candidate": SMG | {"script": SLIPS_ONCE}})
    yield site, site.run("--leg-gate")
    site.close()


@pytest.fixture
def later(site, played):
    """Another site, which has a copy of that night's folder, and neither its suite nor its simulator."""
    shutil.copytree(played[0].folder, site.path / "last-night")
    site.leg(**LEG)
    return site


def test_one_turn_without_its_think_tag_is_a_regression_that_every_report_names(played):
    site, result = played
    summary = site.summary
    reports = [site.abgate_in_process("show", "run", PAIR).output, (site.folder / "failures.md").read_text()]
    reports += [(site.folder / name).read_text() for name in ("junit.xml", "report.html")]

    assert (result.code, summary["verdict"]["state"]) == (1, "regression")
    assert summary["verdict"]["p"] > 0.05
    assert summary["defects"] == [DEFECT | {"status": "new"}]
    assert summary["cross_check"]["same"] == summary["cross_check"]["turns"] - 1
    assert [(each["cause"], each["turn"]) for each in summary["lost"]] == [("call_in_reasoning", TURN)]
    for report in reports:
        assert "the model wrote" in report
        assert "The next step is get_order." in report
    assert "pytest --leg night --leg-from run" in result.output
    (cause,), (rerun,) = summary["verdict"]["causes"], summary["verdict"]["cause_reruns"]
    assert ("1 of 1 lost pairs" in cause, DEFECT["kind"] in cause, PAIR in rerun) == (True, True, True)


@pytest.mark.slow
def test_a_recording_fails_the_gate_until_its_defect_is_known(later):
    first = later.run("--leg-from=last-night", "--leg-gate")
    assert (first.code, first.counts) == (1, {"failed": 1, "passed": 5, "xfailed": 1})
    assert (later.summary["scoring"], later.summary["overall"]["pass1"]["candidate"]) == ("recorded", None)

    again = later.pytest("--leg", "night", "--leg-from=last-night", "--lf", "-v")
    assert (again.counts["xfailed"], again.counts.get("passed")) == (1, None)
    assert PAIR in again.output

    later.write("known.toml", later.abgate("known", "run").output)
    shutil.rmtree(later.folder)
    accepted = later.run("--leg-from=last-night", "--leg-gate", "--leg-set=cases=known.toml")
    assert (accepted.code, later.summary["verdict"]["state"]) == (0, "parity")
    assert later.summary["defects"] == [DEFECT | {"status": "known"}]


@pytest.mark.slow
def test_a_wrong_parser_is_found_against_the_recorded_baseline(later):
    result = later.run(
        "--leg-from=last-night", "--leg-set=baseline.kind=recorded", "--leg-set=candidate.tool_parser=kimik2"
    )
    summary = later.summary

    assert (result.code, result.counts["xfailed"], summary["verdict"]["state"]) == (0, 7, "regression")
    assert summary["defects"][0]["kind"] == "a call was left in the content"
    assert not list(later.folder.glob("logs/**/baseline*"))


@pytest.mark.slow
def test_a_recorded_turn_becomes_a_conformance_case_that_shows_the_same_defect(later):
    text = later.abgate("case", "last-night", PAIR).output
    later.write("cases.toml", text)
    later.run("--leg-set=suite=conformance", "--leg-set=cases=cases.toml", "--leg-set=domains=custom")

    assert [call["name"] for call in tomllib.loads(text)["case"][0]["calls"]] == ["get_order"]
    assert [(each["fault"], each["status"]) for each in later.summary["defects"]] == [("call_in_reasoning", "new")]


@pytest.mark.slow
def test_a_recorded_turn_shrinks_while_it_shows_the_same_defect(later):
    text = later.abgate("case", "last-night", PAIR, "--shrink").output
    (case,) = tomllib.loads(text[text.index("[[case]]") :])["case"]

    assert "shrinking the candidate's call_in_reasoning" in text
    assert (len(case["tools"]), len(case["calls"]), case.get("history", [])) == (1, 1, [])


@pytest.mark.slow
def test_a_misreading_that_both_arms_share_fails_only_a_strict_leg(later):
    wrong = SMG | {"tool_parser": "kimik2"}
    later.leg(**LEG | {"baseline": wrong, "candidate": wrong})
    states = []
    for strict in ("false", "true"):
        shutil.rmtree(later.folder, ignore_errors=True)
        later.run("--leg-from=last-night", f"--leg-set=strict={strict}")
        states.append(later.summary["verdict"]["state"])

    assert states == ["parity", "regression"]
    assert later.summary["defects"][0]["kind"] == "a call was left in the content"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--leg-from=last-night", "--leg-set=model=Qwen/Qwen3-4B"], 'holds the tokens of "scripted-glm"'),
        (["--leg-from=last-night", "--leg-set=domains=telecom"], 'domain "telecom" is not in the recording'),
        ([f"--leg-from={ROOT / 'tests/runs/format-1'}"], "holds no tokens"),
        (["--leg-set=baseline.kind=recorded"], "Add --leg-from RUN"),
    ],
)
def test_what_cannot_be_checked_is_refused_in_a_line(later, arguments, message):
    result = later.run(*arguments)

    assert (result.code, later.folder.exists()) == (4, False)
    assert message in result.output


def test_a_recording_with_a_damaged_file_never_passes(later):
    next(later.path.glob("last-night/tokens/baseline/*/*")).write_bytes(b"damaged")
    result = later.run("--leg-from=last-night", "--leg-set=baseline.kind=recorded")

    assert (result.code, later.summary["verdict"]["state"]) == (1, "incomplete")
    assert later.summary["cross_check"]["unchecked"] == 3
    assert "missing or damaged" in result.output


@pytest.mark.slow
def test_an_arm_against_itself_never_differs_and_a_loss_is_the_model_s(site):
    slipping = {"wrong_action": 0.3, "quirks": {"unclosed_think": 0.2, "text_before_call": 0.5}}
    smg = SMG | {"scripted_worker": "builtin"}
    arms = {"baseline": smg | {"script": slipping}, "candidate": smg | {"script": slipping | {"seed": 1}}}
    site.quiz(**LEG | arms | {"tasks": 12, "scripted": True})
    site.run()
    summary = site.summary

    assert (summary["cross_check"]["equivalent"], summary["defects"]) == (True, [])
    assert {each["cause"] for each in summary["lost"]} == {"the model sampled differently"}
    assert summary["verdict"]["state"] == "inconclusive"


@pytest.mark.slow
def test_a_defect_that_loses_no_pair_has_a_rerun_command_too(site):
    site.quiz(**LEG | {"baseline": {"kind": "scripted", "script": SLIPS_ONCE}})
    result = site.run()

    assert (site.summary["lost"], site.summary["defects"]) == ([], [DEFECT | {"status": "new"}])
    assert f"    pytest legs.toml::night::{PAIR}" in result.output


def test_arms_with_different_tokenizers_are_refused_before_they_start(site):
    site.quiz(**LEG | {"candidate": SMG | {"model": "scripted-qwen"}}, scripted=True, cross_check=True)
    result = site.run()

    assert (result.code, site.episodes) == (1, [])
    assert "the arms have different tokenizers" in result.output


def test_a_shadow_night_plays_only_the_baseline_and_still_finds_the_defect(site):
    site.quiz(**LEG, mode="shadow", script=SLIPS_ONCE)
    result = site.run()
    summary = site.summary

    assert {each["arm"] for each in site.episodes} == {"baseline"}
    assert (summary["verdict"]["state"], summary["defects"]) == ("regression", [DEFECT | {"status": "new"}])
    assert [summary["overall"]["pass1"][role] for role in ("baseline", "candidate")] == [1, None]
    assert "This does not test the candidate's engine" in result.output


@pytest.mark.slow
def test_joined_shards_keep_their_recording_and_their_cross_check(site):
    site.quiz(**LEG, script=SLIPS_ONCE)
    for shard in (1, 2):
        site.pytest("--leg=night", f"--leg-shard={shard}/2", f"--leg-dir=shard-{shard}")
    site.abgate_in_process("report", "shard-1", "shard-2", "--out=run")
    joined = site.summary
    for shard in (1, 2):
        shutil.rmtree(site.path / f"shard-{shard}")
    site.folder = site.folder.rename(site.path / "joined").with_name("run")
    site.run("--leg-from=joined")

    assert joined["defects"] == site.summary["defects"] == [DEFECT | {"status": "new"}]
    assert joined["cross_check"] == site.summary["cross_check"]


@pytest.mark.slow
def test_a_night_that_is_killed_in_its_cross_check_or_in_its_resume_passes_no_gate(site):
    site.quiz(**LEG)
    for arguments in ((), ("--leg-resume",)):
        run = site.start_leg(*arguments)
        run.wait_for_output("over the recorded tokens")
        run.process.kill()
        wait_for(lambda: not site.processes())
        assert (site.summary["verdict"]["state"], site.abgate_in_process("collect", "run", "--gate").code) == (
            "incomplete",
            1,
        )

    assert site.run("--leg-resume", "--leg-gate").code == 0
    assert site.abgate_in_process("collect", "run", "--gate").code == 0
