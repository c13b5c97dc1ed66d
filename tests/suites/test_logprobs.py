"""The logprobs suite on two small engines with real arithmetic, one of which has a planted fault."""

import json
import math
import re

import pytest
from aiohttp import web

from pytest_abgate import InputError, read_run
from pytest_abgate.cli.main import main
from pytest_abgate.models.files import vocabulary_of
from pytest_abgate.plan.manifest import describe_run
from pytest_abgate.report.content import content_of
from pytest_abgate.suites.logprobs.suite import DOMAINS
from tests.support.setups import starter, steps
from tests.support.site import ROOT
from tests.support.toy_engine import write_model


def states(summary):
    return {name: each.state for name, each in summary.logprobs.domains.items()}


def test_equal_engines_show_parity_in_every_domain(engines):
    summary = engines.run(baseline_kind="toy")
    long = summary.logprobs.domains["long"]

    assert (summary.verdict.state, states(summary)) == ("parity", dict.fromkeys(DOMAINS, "under"))
    assert (long.kl, long.noise, long.tokens, summary.logprobs.limit) == (0, 0, 6 * 32, 0.005)
    assert max(len(each["prompt"]) for each in engines.candidate.requests) in range(980, 1025)
    assert summary.overall.pass1.candidate is None


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_fault_that_shows_in_one_domain_is_named_there_alone(engines, domain):
    engines.candidate.fault = domain
    engines.candidate.settings = {"top_k": 3} if domain == "sampler" else {}
    summary = engines.run()

    assert (summary.verdict.state, states(summary)) == (
        "regression",
        dict.fromkeys(DOMAINS, "under") | {domain: "over"},
    )
    assert summary.verdict.cause_names == (domain,)
    assert {each.domain for each in summary.lost} == {domain}
    assert domain in summary.verdict.reasons[0]


@pytest.mark.parametrize(
    ("settings", "asked", "how"),
    [
        ({"temperature": 1.0}, "temperature = 2 and top_k = 5", "likelier"),
        ({"top_k": -1}, "temperature = 2 and top_k = 5", "less likely"),
        ({"top_p": 1.0}, "top_p = 0.7", "less likely"),
    ],
)
def test_a_sampling_setting_that_is_ignored_is_named(engines, settings, asked, how):
    engines.candidate.settings = settings
    reasons = engines.run(domains="sampler", tasks=12).verdict.reasons

    assert len(reasons) == 1
    assert reasons[0].startswith(f"the sampler does not draw as asked: with {asked}, its tokens are {how}")


def test_against_another_engine_a_difference_is_a_change_and_is_rebuilt_from_the_folder(engines, capsys):
    engines.candidate.fault = "everywhere"
    summary = engines.run(baseline_kind="toy", domains="short")
    (token, *_) = summary.logprobs.domains["short"].worst_tokens

    assert summary.verdict.state == "changed"
    assert re.fullmatch(r"short prompts differ: KL [\d.]+, against noise of 0", summary.verdict.reasons[0])
    assert summary.verdict.causes[0].endswith(f"of {token.candidate:.2g} on url, and {token.baseline:.2g} on toy")
    assert main(["report", str(engines.run_folder), "--gate"]) == 1
    assert read_run(engines.run_folder).summary.logprobs == summary.logprobs
    assert "Divergence by position" in (engines.run_folder / "report.html").read_text()
    assert main(["show", str(engines.run_folder), "short::task-0.t0"]) == 0
    assert "url wrote" in capsys.readouterr().out
    assert main(["compare", f"{engines.run_folder}:candidate", f"{engines.run_folder}:baseline"]) == 4


@pytest.mark.parametrize(("lacks", "domain"), [("has_a_cache", "cached"), ("has_batches", "batched")])
def test_a_domain_whose_condition_was_not_met_is_not_tested(engines, lacks, domain):
    setattr(engines.candidate, lacks, False)
    verdict = engines.run(domains=["short", domain], tasks=3).verdict

    assert verdict.state == "inconclusive"
    assert verdict.reasons[0].startswith(f"{domain} was not tested: only 0 of 3 requests")


def test_two_requests_are_too_few_for_parity(engines):
    assert engines.run(domains="short", tasks=2).verdict.state == "inconclusive"


def logprobs_of(answer):
    return answer["choices"][0]["logprobs"]["token_logprobs"]


def without_the_last_token(answer):
    answer["choices"][0]["token_ids"][:] = [65] * 31
    logprobs_of(answer).pop()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda answer: answer["choices"][0].pop("logprobs"), "its answer has no logprobs"),
        (lambda answer: answer["choices"][0].pop("token_ids"), "its logprobs come without token ids"),
        (lambda answer: logprobs_of(answer).__setitem__(3, math.nan), "the logprob of token 4 is nan"),
        (lambda answer: logprobs_of(answer).__setitem__(0, None), "the logprob of token 1 is None"),
        (lambda answer: logprobs_of(answer).__setitem__(0, 0.9), "the logprob of token 1 is 0.9"),
        (lambda answer: logprobs_of(answer).pop(), "out of step: it gave 31 for 32 tokens"),
        (without_the_last_token, "out of step: it gave 31 for 32 tokens"),
        (lambda answer: answer["usage"].update(prompt_tokens=7), "it read 7 tokens of a prompt"),
    ],
)
def test_one_bad_answer_is_never_a_pass_and_is_not_asked_again(engines, edit, cause):
    engines.candidate.edit = lambda answer: edit(answer) if len(engines.candidate.requests) == 4 else None
    summary = engines.run(domains="short")

    assert (summary.verdict.state, summary.coverage.scored) == ("incomplete", 5)
    assert cause in summary.incomplete["url"]


def reset(http):
    http.transport.abort()
    return web.Response()


@pytest.mark.parametrize("fail", [reset, lambda http: web.Response(status=502)], ids=["reset", "502"])
def test_an_engine_whose_second_attempts_succeed_is_a_regression_by_its_connection_errors(engines, fail):
    def is_a_first_attempt():
        prompts = [each["prompt"] for each in engines.candidate.requests]
        return prompts.count(prompts[-1]) == 1

    engines.candidate.fail = lambda http: fail(http) if is_a_first_attempt() else None
    summary = engines.run(domains="short", tasks=8)

    assert (summary.verdict.state, states(summary)) == ("regression", {"short": "under"})
    assert summary.verdict.reasons[0].startswith("connection_error: 8 on the candidate, 0 on the baseline")
    assert content_of(summary).sentence == "Regression: url is worse than toy-reference (connection_error)."
    assert read_run(engines.run_folder).summary.verdict == summary.verdict


def test_a_single_reset_is_only_a_finding(engines):
    engines.candidate.fail = lambda http: reset(http) if len(engines.candidate.requests) == 4 else None
    verdict = engines.run(domains="short").verdict

    assert verdict.state == "parity"
    assert verdict.findings[0].startswith("connection_error: first at short")


def test_logprobs_that_belong_to_the_token_before_are_a_regression(engines):
    engines.candidate.edit = lambda answer: logprobs_of(answer).insert(0, logprobs_of(answer).pop())

    assert engines.run(domains="short").verdict.state == "regression"


def test_a_reply_in_llama_cpp_s_form_is_kept_up_to_a_character_that_it_does_not_list_whole(engines):
    def as_llama_cpp(answer):
        (choice,) = answer["choices"]
        pairs = zip(choice.pop("token_ids"), choice["logprobs"]["token_logprobs"], strict=True)
        entries = [{"id": token, "logprob": logprob} for token, logprob in pairs]
        choice["logprobs"] = {"content": entries}
        is_text = [each["id"] < 128 or each["id"] > 255 for each in entries]
        if is_text[0]:
            del entries[len(is_text) - is_text[::-1].index(False) - 1]

    engines.candidate.edit = as_llama_cpp
    summary = engines.run(domains="short")

    assert summary.verdict.state == "parity"
    assert 6 <= summary.logprobs.domains["short"].tokens < 6 * 32


def test_damaged_logprobs_are_a_gap_which_a_resume_fills_on_both_arms(engines):
    engines.run(domains="short")
    (engines.run_folder / "transcripts/candidate/short/task-1.t0.json").write_text("{")
    assert main(["report", str(engines.run_folder)]) == 2
    engines.baseline.requests.clear()
    summary = engines.run(domains="short", resume=True)

    assert (summary.verdict.state, summary.logprobs.domains["short"].requests) == ("parity", 6)
    assert sum("prompt_logprobs" in each for each in engines.baseline.requests) == 2


def test_a_night_s_recording_gives_the_prompts(engines):
    night = ROOT / "tests/runs/format-2"
    (kept,) = (night / "model").iterdir()
    tasks = engines.plan(model=kept, recording=night, isl=None).tasks.by_key

    assert len(tasks["short", "0"].data.prompt) < len(tasks["long", "0"].data.prompt)
    assert "retail/" in vocabulary_of(kept).decode(tasks["long", "0"].data.prompt)
    with pytest.raises(InputError, match="the recording and this leg's model have different vocabularies"):
        assert engines.plan(recording=night).tasks


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"baseline_kind": "url"}, "the baseline has to score the candidate's tokens, which a url arm cannot do"),
        ({"baseline": None}, "needs a baseline"),
        ({"candidate": {"kind": "scripted"}}, "has no engine that takes token ids"),
        ({"suite": "tau2", "isl": None, "osl": None}, "a reference arm only samples and scores token ids"),
        ({"scripted": True}, "the scripted model gives no logprobs"),
        ({"domains": "cache"}, 'Did you mean "cached"'),
        ({"isl": 4096}, "context of 2,048 tokens has no room"),
        ({"concurrency": 1}, "no request would be batched"),
        ({"model": "nowhere"}, 'the tokenizer of "nowhere" is neither on disk nor on the hub'),
    ],
)
def test_a_leg_that_cannot_work_is_refused_before_anything_starts(engines, keys, message):
    with pytest.raises(InputError, match=message):
        assert engines.plan(**keys).tasks


def test_a_scripted_leg_writes_its_prompts_with_the_tokenizer_that_its_engines_load(engines):
    vllm = {"kind": "vllm"}
    plan = engines.plan(model="scripted-qwen", scripted=True, baseline=vllm, candidate=vllm)
    vocabulary = vocabulary_of(plan.arms["candidate"].stand_in.folder)

    assert "<|im_start|>" in vocabulary.decode(plan.tasks.by_key["short", "0"].data.prompt)


def test_arms_with_different_vocabularies_are_refused(engines):
    other = write_model(engines.folder / "other", ["<b>"])

    with pytest.raises(InputError, match="different vocabularies"):
        assert engines.plan(candidate={"kind": "sglang", "model": other}).tasks


def test_a_nightly_leg_checks_the_engine_behind_its_gateway_with_the_same_flags():
    plan = starter("qwen3.6", "suite=logprobs", "baseline.kind=reference", "engine_args=--kv-cache-dtype fp8")
    (engine,), (reference,) = steps(plan, "candidate"), steps(plan, "baseline")

    assert (plan.leg.candidate.name, plan.leg.domains, plan.in_turn) == ("smg", DOMAINS, ("candidate", "baseline"))
    assert engine.argv[:2] == ("vllm", "serve")
    assert "--tensor-parallel-size 2" in engine.shell()
    assert "--kv-cache-dtype fp8" in engine.shell()
    assert "parser" not in engine.shell()
    assert reference.argv[2].endswith("reference_server.py")


@pytest.mark.slow
def test_each_request_is_a_test_and_shards_reruns_and_collect_work(engines, site):
    engines.candidate.fault = "long"
    engines.write_leg(site.path, domains="short, long", tasks=4)
    site.env["PYTHONPATH"] = str(ROOT)
    whole = site.pytest("--leg=night", "--leg-gate")
    again = site.pytest("--leg=night", "--lf")
    for shard in ("1/2", "2/2"):
        site.pytest("--leg=night", f"--leg-shard={shard}", f"--leg-dir=abgate-runs/night/shard{shard[0]}")
    collected = site.abgate_in_process("collect", "abgate-runs", "--json", "all.json")
    first, second = json.loads((site.path / "all.json").read_text())["trends"]["night"]

    assert (whole.code, whole.counts) == (1, {"passed": 4, "xfailed": 4, "failed": 1})
    assert again.counts == {"xfailed": 4, "deselected": 4}
    assert (first["verdict"], second["verdict"], first["kl"]) == ("regression", "regression", second["kl"])
    assert "largest KL" in collected.output


def test_a_leg_on_a_cpu_is_smaller_by_default():
    sizes = [starter(name, "suite=logprobs", "tasks=0").leg.size for name in ("qwen3.6", "demo-real")]

    assert sizes == [(32, 128), (12, 32)]


def test_a_night_in_which_the_model_never_calls_a_tool_leads_to_this_suite(night):
    def says_no(call):
        call.reply["choices"][0] |= {"message": {"role": "assistant", "content": "No."}, "finish_reason": "stop"}

    night.baseline.behaviour = night.candidate.behaviour = says_no
    night.run(tasks=2)
    plan = starter("demo-real-tau2", "script.tokenizer=generated")
    command = describe_run(plan, plan.tasks.pairs, judged=True).engine_check
    manifest = night.run_folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"engine_check": command}))
    overrides = re.findall(r"--leg-set (\S+)", command)

    assert read_run(night.run_folder).summary.verdict.findings[0].endswith(f"may be broken. To check it: {command}")
    assert starter("demo-real-tau2", *overrides).arms["baseline"].kind.is_reference
