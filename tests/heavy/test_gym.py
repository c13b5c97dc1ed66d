"""Real NeMo Gym, without Ray."""

import json
import re
import subprocess

import pytest

from tests.support.router import Router
from tests.support.site import QUICK_PATIENCE, SUPPORT, alive, listening, wait_for

pytestmark = pytest.mark.heavy
SCRIPTED = {"kind": "scripted"}


@pytest.fixture
def gym(site, gym_venv):
    def write(**keys):
        usual = {"suite": "gym", "harness_venv": gym_venv, "model": "scripted-qwen", "trials": 1, "replay_turns": 0}
        site.leg(**(usual | {"baseline": SCRIPTED, "candidate": SCRIPTED} | keys))

    return write


def question(number, **changes):
    row = {"responses_create_params": {"input": [{"role": "user", "content": f"Question {number}?"}]}}
    return row | {"options": [{"A": "no"}, {"B": "yes"}], "expected_answer": "B"} | changes


def rows(site, *lines):
    return site.write(
        "rows.jsonl", "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)
    )


def test_the_routing_demo_runs_both_environments_on_loopback(site, gym_venv):
    site.starter()
    run = site.start("pytest", "--leg", "demo-routing", "--leg-dir=run", f"--leg-set=harness_venv={gym_venv}")
    wait_for(lambda: site.episodes or run.process.poll() is not None)
    addresses = site.addresses()
    result, summary = run.finish(), site.summary
    shown = site.abgate("show", "run", summary["lost"][0]["rerun"].split()[1])
    manifest = json.loads((site.folder / "manifest.json").read_text())

    assert (result.code, addresses) == (0, {"127.0.0.1"})
    assert {name: each["pass1"] for name, each in summary["baseline"]["scores"].items()} == {
        "mcqa": 1,
        "workplace_assistant": 1,
    }
    assert max(each["turns"] for each in site.episodes) > 2
    assert summary["lost"]
    assert "served by strong on fixed and by weak on routed" in shown.output
    assert (manifest["harness"]["version"], manifest["candidate"]["programs"][-1]["version"]) == ("0.7.0", "0.3.0")
    assert set(manifest["tasks"]) == {"mcqa", "workplace_assistant"}


def test_an_attached_router_s_fallbacks_and_fail_opens_are_the_injected_ones(site, gym):
    router = Router(site)
    router.inject()
    gym(data=rows(site, *map(question, range(30))), **router.arms(url=router.serve()))
    result = site.run("--leg-scripted")

    assert (result.code, site.summary["overall"]["pass1"]["candidate"]) == (0, 1)
    assert min(router.injected.values()) > 0
    assert {name: site.summary["candidate"]["router"][name] for name in router.injected} == router.injected


def test_real_smg_s_fault_is_named_in_a_tool_environment(site, gym):
    smg = {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3"}
    script = {"quirks": {"unclosed_think": 0.5}}
    gym(domains=["mcqa", "workplace_assistant"], candidate=smg, script=script, trials=2, replay_turns=10)
    result, summary = site.run(), site.summary

    assert result.code == 0
    assert summary["candidate"]["scores"]["mcqa"]["pass1"] == summary["overall"]["pass1"]["baseline"] == 1
    assert summary["verdict"]["causes"][0].startswith("call_in_reasoning")
    assert summary["replay"]["requests"] == 10


def test_a_dead_endpoint_ends_the_run_and_a_resume_finishes_it(site, gym):
    router = Router(site)
    site.write("conftest.py", QUICK_PATIENCE)
    gym(data=rows(site, *map(question, range(40))), concurrency=2, **router.arms())
    router.strong.set(hold=True, after=20)
    run = site.start_leg()
    wait_for(lambda: site.scored() and router.strong.held)
    router.strong.set(status=502, probes=True)
    result = run.finish()

    assert (result.code, site.summary["verdict"]["state"]) == (1, "incomplete")
    assert all(each["blame"] is None for each in site.scored())
    router.strong.set()
    assert (site.run("--leg-resume").code, site.summary["coverage"]["scored"]) == (0, 40)


def test_a_killed_server_is_replaced_and_none_outlives_a_killed_pytest(site, gym):
    gym(data=rows(site, *map(question, range(400))), concurrency=2, script={"delay": 0.2})
    run = site.start_leg()
    wait_for(site.scored)
    first = [each for each in site.processes() if "mcqa" in each.cwd()]
    first[0].kill()
    wait_for(lambda: any(each["attempt"] > 1 for each in site.scored()))
    servers = [each.pid for each in site.processes() if "site-packages" in each.cwd()]
    run.process.kill()
    run.process.wait()
    wait_for(lambda: not site.processes())

    assert (len(first), len(servers)) == (2, 6)
    assert not any(map(alive, servers))
    assert {each["reward"] for each in site.scored()} == {1}


def test_a_user_s_own_environment_gets_a_judge_and_masks_are_unscored(site, gym):
    data = rows(site, question(0), question(1, wish="mask"), question(2, wish="ray"))
    judge = {"model": "fair", "url": site.user.serve()}
    gym(domains=["judged"], data=data, gym_root=SUPPORT / "gym_root", judge=judge, sampling={"max_tokens": 999})
    result, summary = site.run(), site.summary
    causes = " ".join(each["cause"] for each in summary["coverage"]["unscored"])

    assert (result.code, summary["coverage"]["scored"], summary["overall"]["pass1"]["candidate"]) == (1, 1, -0.5)
    assert "Gym masked the rollout (the sandbox was lost)" in causes
    assert "judged needs Ray" in causes
    assert {each["request"]["model"] for each in site.user.requests} == {"fair"}


def test_a_server_that_fails_as_it_starts_is_quoted_with_a_remedy(site, gym):
    own = {"domains": ["judged"], "gym_root": SUPPORT / "gym_root", "judge": {"model": "scripted"}}
    gym(**own, data=rows(site, question(0)), harness_env={"FAIL_WITH": "address already in use"})
    result = site.run()
    ending = json.loads((site.folder / "ending.json").read_text())

    assert (result.code, ending["line"]) == (1, "error: [judged] judged: OSError: address already in use")
    assert "Stop what holds it" in ending["reason"]


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ("{oops", "line 3 is not JSON"),
        (question(1, options=None), "line 3: it has no options"),
        (question(1, grading_mode="kind"), "line 3: grading_mode: Input should be"),
        (question(1, responses_create_params={"input": "Hi", "tools": 3}), "line 3: responses_create_params.tools"),
        (question(1, responses_create_params={"input": [{"role": "human", "content": "Hi"}]}), "[0] is no message"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_before_anything_starts(site, gym, bad, complaint):
    gym(data=rows(site, question(0), "", bad), tasks=1, baseline=site.baseline.arm())
    result = site.run()

    assert (result.code, complaint in result.output, site.baseline.starts) == (4, True, [])


@pytest.mark.parametrize(("domain", "complaint"), [("code_gen", "needs Ray"), ("mcq", 'Did you mean "mcqa"?')])
def test_a_domain_that_cannot_run_is_refused(site, gym, domain, complaint):
    gym(domains=[domain])
    result = site.pytest("--leg", "night", "--collect-only")

    assert (result.code, complaint in result.output) == (4, True)


def test_an_environment_that_runs_the_model_s_code_needs_the_key(site, gym):
    gym(domains=["math_with_code"])
    refused = site.pytest("--leg=night", "--collect-only")

    assert (refused.code, "allow_code_execution = true" in refused.output) == (4, True)
    assert site.pytest("--leg=night", "--collect-only", "--leg-set=allow_code_execution=true").code == 0


def test_all_that_the_domains_lack_is_named_at_once_with_its_remedy(site, gym):
    gym(domains=["mcqa", "math_with_judge", "wordle", "tau2", "structured_outputs"])
    result = site.run()

    assert (result.code, site.folder.exists(), "[mcqa]" in result.output) == (4, False, False)
    assert re.search(r"\[math_with_judge\] [^[]*math_verify[^[]*requirements.txt", result.output)
    assert re.search(r"\[wordle\] [^[]*guesses.txt[^[]*generate_data.py", result.output)
    assert re.search(r"\[tau2\] [^[]*cannot import", result.output)
    assert "Choose one of structured_outputs/" in result.output


def test_example_rows_can_be_named_and_an_unseeded_environment_is_said_to_be(site, gym):
    gym(domains=["simpleqa/simpleqa", "multichallenge", "blackjack"], tasks=1, max_steps=2)
    result = site.run()

    assert site.summary["coverage"]["scored"] == 3
    assert "blackjack draws unseeded random numbers" in result.output


def test_gym_s_own_files_are_read_whatever_the_locale(site, gym):
    gym(tasks=2)
    site.env |= {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

    assert site.run().counts == {"passed": 3}


def test_mmlu_redux_is_prepared_once_from_rows_of_the_hub_s_form(site, gym_venv):
    """The data set's library takes a folder of its name in place of the hub."""
    script = next(gym_venv.glob("lib/*/site-packages/benchmarks/mmlu-redux/prepare.py"))
    subjects = [
        line.split('"')[1] for line in script.read_text().splitlines() if line.endswith('"],') and '": ["' in line
    ]
    row = {
        "question": "Which?",
        "choices": list("wxyz"),
        "answer": 2,
        "error_type": "ok",
        "source": "",
        "correct_answer": "",
    }
    hub = "edinburgh-dawg/mmlu-redux-2.0"
    configs = [{"config_name": name, "data_files": [{"split": "test", "path": "test.jsonl"}]} for name in subjects]
    site.starter()
    leg = ["--leg", "mmlu-redux", "--leg-scripted", f"--leg-set=harness_venv={gym_venv}", "--leg-set=tasks=20"]
    assert "mmlu-redux's data could not be prepared" in site.pytest(*leg).output

    site.write(f"{hub}/README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    source = site.write(f"{hub}/test.jsonl", json.dumps(row) + "\n")
    assert site.pytest(*leg, "--collect-only").code == 0
    source.unlink()
    result = site.pytest(*leg, "--leg-dir=run")

    assert (result.code, site.summary["candidate"]["scores"]["mmlu-redux"]["passk"]) == (0, 1)
    assert "Solve the following problem" in next(site.folder.glob("transcripts/candidate/*/*")).read_text()
    assert not list(script.parent.glob("data/*.jsonl"))


def users_own_gym(site, venv, model_url):
    """Gym's own programs, unchanged. All three declare that they need no Ray."""
    packages = next(venv.glob("lib/*/site-packages"))
    model = {"base_url": f"{model_url}/v1", "api_key": "none", "model": "m", "return_token_id_information": False}
    refs = {"resources_server": {"type": "resources_servers", "name": "mcqa"}}
    refs["model_server"] = {"type": "responses_api_models", "name": "model"}
    servers = {
        "mcqa": ("resources_servers", "mcqa", {"domain": "knowledge"}),
        "model": ("responses_api_models", "vllm_model", model | {"uses_reasoning_parser": True}),
        "agent": ("responses_api_agents", "simple_agent", refs),
    }
    ports = {name: site.ports.take() for name in servers}
    config = {"dry_run": False, "head_server": {"host": "127.0.0.1", "port": 1}}
    for name, (kind, implementation, keys) in servers.items():
        assert "ray_enabled = False" in (packages / kind / implementation / "app.py").read_text()
        config[name] = {
            kind: {implementation: {"entrypoint": "app.py", "host": "127.0.0.1", "port": ports[name], **keys}}
        }
    for name, (kind, implementation, _) in servers.items():
        env = site.env | {"NEMO_GYM_CONFIG_DICT": json.dumps(config), "NEMO_GYM_CONFIG_PATH": name}
        command = [venv / "bin/python", packages / kind / implementation / "app.py"]
        site.own.append(subprocess.Popen(command, env=env, cwd=site.outside))
    wait_for(lambda: all(map(listening, ports.values())))
    return f"http://127.0.0.1:{ports['agent']}"


def test_a_gym_that_the_user_runs_is_attached_and_says_what_is_unseen(site, gym_venv):
    url = site.baseline.serve()
    arm = {"kind": "url", "url": url, "model": "m"}
    agent, data = users_own_gym(site, gym_venv, url), rows(site, *map(question, range(3)))
    site.leg(
        suite="gym", data=data, agents={"baseline": agent, "candidate": f"{agent}/run"}, baseline=arm, candidate=arm
    )
    result = site.run("--leg-scripted")
    candidate = site.summary["candidate"]

    assert (result.code, candidate["scores"]["mcqa"]["passk"]) == (0, 1)
    assert "Your own Gym calls the models, past the tap" in result.output
    assert (candidate["retries"], candidate["latency"]["median"], site.summary["replay"]) == (None, None, None)
    assert candidate["tokens"]["total"] > 0
    replay = site.abgate("replay", "run")
    (line,) = replay.output.splitlines()
    assert (replay.code, "did not pass the tap" in line) == (4, True)
