"""Starting arms: the commands that they get, and what a failed start says."""

import json
import shlex
import subprocess
import sys
import tomllib

import pytest

from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from tests.support.hub import SHARDED, cache
from tests.support.site import CONFTEST, ROOT, SUPPORT, lines_of, wait_for

H100 = {"memory": "0.85", "cache": "/models", "tp": "2", "gpus": ("0,1", "2,3"), "timeout": 1800, "args": ""}
BLACKWELL = {"memory": "0.9", "cache": "/raid/models", "tp": "4", "gpus": ("0,1,2,3", "4,5,6,7"), "timeout": 2400}
BLACKWELL["args"] = "--trust-remote-code"
NIGHTLY = {
    "qwen3.6": H100 | {"model": "Qwen/Qwen3.6-27B", "parsers": ("qwen3_xml qwen3", "qwen_xml qwen3")},
    "gpt-oss": H100 | {"model": "openai/gpt-oss-120b", "parsers": ("openai", "")},
    "deepseek-v4": BLACKWELL
    | {
        "model": "deepseek-ai/DeepSeek-V4-Flash-0731",
        "domain_timeout": 1200,
        "parsers": ("deepseek_v4 deepseek_v4", "deepseek_v4 deepseek_v4"),
        "args": "--tokenizer-mode deepseek_v4 --trust-remote-code --kv-cache-dtype fp8 --block-size 256",
    },
    "minimax-m2.7": BLACKWELL
    | {"model": "MiniMaxAI/MiniMax-M2.7", "parsers": ("minimax_m2 minimax_m2", "minimax_m2 minimax")},
    "kimi-k2.6": BLACKWELL | {"model": "moonshotai/Kimi-K2.6", "parsers": ("kimi_k2 kimi_k2", "kimik2 kimi_thinking")},
    "glm-5.2": BLACKWELL
    | {
        "model": "zai-org/GLM-5.2-FP8",
        "parsers": ("glm47 glm45", "glm47_moe glm45"),
        "tp": "8",
        "gpus": ("0,1,2,3,4,5,6,7",) * 2,
        "timeout": 3000,
        "domain_timeout": 2700,
        "args": "--trust-remote-code --kv-cache-dtype fp8_e4m3",
    },
}
PROGRAM = """#!/bin/sh
case "$*" in --version) echo 1.2.3; exit;; *--help) exit 1;; *--grpc*) name=worker;; *) name={name};; esac
exec {python} {standin} --control {outside}/$name.json "$@"
"""


@pytest.fixture
def programs(site):
    """Stand-ins for `vllm` and `smg`, first on PATH, and the nightly's legs over the quiz suite."""
    for name in ("vllm", "smg"):
        text = PROGRAM.format(name=name, python=sys.executable, standin=SUPPORT / "standin.py", outside=site.outside)
        site.write(f"bin/{name}", text).chmod(0o755)
    site.env |= {"PATH": f"{site.path / 'bin'}:{site.env['PATH']}", "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}
    site.starter()
    site.write("conftest.py", CONFTEST)
    return ["--leg-smoke", *("--leg-set=suite=quiz", "--leg-set=user.model=scripted", "--leg-set=model_cache=weights")]


def started(site, name):
    """The process's arguments with its own port as P, that port, and its environment."""
    (start,) = lines_of(site.outside / f"{name}.starts")
    argv = start["argv"][2:]
    port = argv[argv.index("--port") + 1]
    return " ".join(argv).replace(f"--port {port}", "--port P"), port, start["env"]


def parser_flags(names):
    return "".join(
        f" {flag} {name}"
        for flag, name in zip(("--tool-call-parser", "--reasoning-parser"), names.split(), strict=False)
    )


@pytest.mark.parametrize(
    "name", [name if name == "qwen3.6" else pytest.param(name, marks=pytest.mark.slow) for name in NIGHTLY]
)
def test_each_nightly_leg_gives_each_process_its_flags_and_gpus(site, programs, name):
    leg = NIGHTLY[name]
    weights = site.path / "weights" / leg["model"]
    weights.mkdir(parents=True)
    (weights / "config.json").write_text("{}")
    assert site.pytest("--leg", name, *programs, "--leg-set=record_tokens=false").counts == {"passed": 4}

    engine = (
        f"--served-model-name {leg['model']} --host 127.0.0.1 --port P --tensor-parallel-size {leg['tp']} "
        f"--max-model-len auto --gpu-memory-utilization {leg['memory']} {leg['args']}"
    ).strip()
    (vllm, _, vllm_env), (worker, port, worker_env), (smg, _, _) = (started(site, n) for n in ("vllm", "worker", "smg"))
    assert vllm == f"serve {weights} {engine} --enable-auto-tool-choice{parser_flags(leg['parsers'][0])}"
    assert worker == f"serve {weights} --grpc {engine}"
    metrics = smg.split("--prometheus-port ")[1].split()[0]
    assert smg == (
        f"launch --model-path {weights} --worker-urls grpc://127.0.0.1:{port} --host 127.0.0.1 --port P "
        f"--prometheus-host 127.0.0.1 --prometheus-port {metrics}{parser_flags(leg['parsers'][1])} "
        "--shutdown-grace-period-secs 0"
    )
    assert (vllm_env["CUDA_VISIBLE_DEVICES"], worker_env["CUDA_VISIBLE_DEVICES"]) == leg["gpus"]
    assert (worker_env["SMG_VLLM_SERVICER_KV_EVENTS"], worker_env["VLLM_HOST_IP"]) == ("0", "127.0.0.1")


@pytest.mark.parametrize("name", NIGHTLY)
def test_each_nightly_leg_has_the_nightlys_settings(name):
    leg, wanted = LegPlan.load(LegRequest(ROOT / "legs.toml", name)).leg, NIGHTLY[name]

    assert (leg.tasks, leg.trials, leg.concurrency) == (0 if name == "gpt-oss" else 30, 2, 16)
    assert (leg.domains, leg.user.model) == (("retail", "airline", "telecom"), "gpt-5.2")
    assert leg.domain_timeout == wanted.get("domain_timeout", 5400)
    assert leg.mode == ("sequential" if name == "glm-5.2" else "concurrent")
    assert leg.runner == ("4-gpu-h100" if wanted["tp"] == "2" else "blackwell")
    for arm in leg.arms.values():
        assert (str(arm.model_cache), arm.startup_timeout) == (wanted["cache"], wanted["timeout"])


def test_the_printed_commands_can_be_pasted_into_a_shell(site):
    site.starter()
    site.write("my env/bin/vllm", '#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES|$ODD|$#"\n').chmod(0o755)
    site.write("my env/bin/smg", "#!/bin/sh\necho $1\n").chmod(0o755)
    odd = ("--set", "venv=my env", "--set", "env.ODD=a 'b' $c", "--set", """engine_args=["--x", '{"a": 1}']""")
    printed = site.abgate("legs", "qwen3.6", *odd).output
    ran = subprocess.run(["sh", "-e"], input=printed, capture_output=True, text=True, check=True)

    assert ran.stdout.splitlines() == ["0,1|a 'b' $c|21", "2,3|a 'b' $c|17", "launch"]


def test_init_writes_the_repositorys_legs_and_never_overwrites(site):
    assert site.abgate_in_process("init").code == 0
    assert (site.path / "legs.toml").read_bytes() == (ROOT / "legs.toml").read_bytes()
    names = [leg["name"] for leg in tomllib.loads((site.path / "legs.toml").read_text())["leg"]]
    newer = ["qwen3.8", "deepseek-v4.1", "minimax-m3", "glm-5.3-flash"]
    assert names == [
        *NIGHTLY,
        *newer,
        "demo",
        "demo-real",
        "demo-real-tau2",
        "demo-engine",
        "demo-routing",
        "mmlu-redux",
    ]
    assert [line.split()[0] for line in site.abgate_in_process("legs").output.splitlines()] == ["leg", *names]
    site.write("legs.toml", "mine")
    assert site.abgate_in_process("init").code == 4
    assert (site.path / "legs.toml").read_text() == "mine"


@pytest.mark.slow
def test_weights_that_are_not_staged_are_downloaded_once_with_the_token(site, programs, hub):
    site.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(site.outside / "hf"), "HF_TOKEN": "hf_secret_token_123"}
    site.env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}

    assert site.pytest("--leg", "qwen3.6", *programs).counts == {"passed": 4}
    assert hub.downloads == ["Bearer hf_secret_token_123"]
    folders = {shlex.split(started(site, name)[0])[1] for name in ("vllm", "worker")}
    assert folders == {str(site.path / "weights/hub/models--Qwen--Qwen3.6-27B/snapshots" / hub.commit)}


def test_both_arms_start_at_once(site):
    def waiting_for_the_other(mine, theirs, standin):
        script = f'touch {mine}; until [ -e {theirs} ]; do sleep 0.1; done; exec "$@"'
        return {"kind": "command", "command": ["sh", "-c", script, "sh", *standin.arm()["command"]]}

    arms = {
        "baseline": waiting_for_the_other("a", "b", site.baseline),
        "candidate": waiting_for_the_other("b", "a", site.candidate),
    }
    site.quiz(**arms)

    assert site.run().code == 0


def test_a_process_that_exits_while_starting_has_its_fatal_line_quoted(site):
    log = "loading\\ntorch.OutOfMemoryError: CUDA out of memory\\nRuntimeError: Engine core initialization failed.\\n"
    site.quiz(candidate={"kind": "command", "command": ["sh", "-c", f"printf '{log}'; exit 0"]}, tasks=20)
    result = site.run()

    assert (result.code, result.counts) == (1, {"failed": 1, "error": 20})
    assert "CUDA out of memory; then command exited with code 0" in site.summary["incomplete"]["candidate"]
    assert "gpu_memory_utilization" not in result.output
    assert result.output.count("ERROR at setup") == 3
    assert site.summary["overall"]["pass1"]["candidate"] is None


def test_ready_means_that_a_completion_came_back(site):
    site.quiz(candidate=site.candidate.arm(ready_path="/health"))
    site.candidate.set(status=503, body="no worker yet", probes=True)
    run = site.start_leg()
    wait_for(lambda: len(site.scored("baseline")) == 3 and len(site.candidate.everything) > 1)
    site.skip_time(1800)

    assert run.finish().code == 1
    assert "not ready within 1800 s: a completion request gives HTTP 503" in site.summary["incomplete"]["candidate"]
    assert site.candidate.requests == []


def test_a_command_arm_gets_its_placeholders_and_its_stop_command(site):
    arm = site.candidate.arm(gpus="4,5", env={"WHERE": "{port}"}, stop_command="touch stopped-{model}")
    arm["command"] += ["{ep},{dp_attention}", "{model}@{gpus}", '{"json": "{kept}"}']
    site.quiz(candidate=arm, ep=2, dp_attention=True)
    site.run()
    (start,) = site.candidate.starts

    assert start["argv"][-4:] == [start["env"]["WHERE"], "2,true", "m@4,5", '{"json": "{kept}"}']
    assert start["env"]["CUDA_VISIBLE_DEVICES"] == "4,5"
    assert (site.path / "stopped-m").exists()
    assert "m@4,5" in json.loads((site.folder / "manifest.json").read_text())["candidate"]["programs"][0]["command"]


def test_a_url_arm_is_used_and_left_running(site):
    site.quiz(candidate={"kind": "url", "url": site.candidate.serve()})

    assert site.run().counts == {"passed": 4}
    assert len(site.candidate.requests) == 9
    assert site.candidate.process.poll() is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--leg", "qwen36"], 'no leg is named "qwen36". Did you mean "qwen3.6"?'),
        (["--leg", "demo", "--leg-set", "domains=retial"], 'domain "retial" is unknown. Did you mean "retail"?'),
        (["--leg", "demo", "--legs-file", "absent.toml"], "absent.toml: no such file"),
        (["--leg-smoke"], "no leg is named"),
    ],
)
def test_bad_input_gives_one_line_and_exit_4(site, arguments, message):
    site.starter()
    result = site.pytest(*arguments)
    (line,) = result.output.strip().splitlines()

    assert result.code == 4
    assert message in line
    assert not (site.path / "abgate-runs").exists()


def test_collecting_the_largest_leg_imports_no_harness_and_makes_no_folder(site):
    site.starter()
    site.write(
        "conftest.py",
        "import sys\ndef pytest_unconfigure():\n    print('heavy:', {'tau2', 'litellm', 'openai'} & set(sys.modules))",
    )
    output = site.pytest("--leg", "gpt-oss", "--collect-only", "-q").output
    ids = [line for line in output.splitlines() if "::" in line]

    assert len(set(ids)) == 557
    assert all(shlex.quote(each) == each for each in ids)
    assert "heavy: set()" in output
    assert not (site.path / "abgate-runs").exists()


def test_the_printed_path_finds_a_program_that_is_only_beside_pytest(site):
    site.starter()
    site.write("engine/bin/vllm", "#!/bin/sh\n").chmod(0o755)
    site.env["PATH"] = "/usr/bin:/bin"
    gateway = site.abgate("legs", "qwen3.6", "--set", "venv=engine").output.splitlines()[-1]
    asked = gateway.partition(" launch ")[0] + " --version"

    assert "1.13" in subprocess.check_output(["sh", "-c", asked], env=site.env, text=True)


def test_an_empty_staged_folder_is_refused_before_any_gpu_is_locked(site, programs):
    (site.path / "weights/Qwen/Qwen3.6-27B").mkdir(parents=True)
    result = site.pytest("--leg", "qwen3.6", *programs)

    assert (result.code, "has no config.json" in result.output) == (1, True)
    assert not list(site.outside.parent.glob("locks/gpu-*"))


def test_a_cpu_leg_starts_from_the_hub_cache_in_model_cache_and_takes_no_lock(site, programs):
    snapshot = cache(site.path / "weights/hub", "Qwen/Qwen3.6-27B", SHARDED)
    result = site.pytest("--leg", "qwen3.6", *programs, "--leg-set=device=cpu", "--leg-set=host_lock=host.lock")

    assert result.counts == {"passed": 4}
    assert started(site, "vllm")[0].startswith(f"serve {snapshot} ")
    assert not [*site.outside.parent.glob("locks/gpu-*"), *site.path.glob("host.lock")]
