"""What each engine is told of its device, its ports and its chat template."""

import json
import re
import socket

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.host import nvml
from pytest_abgate.host.gpus import cuda_environment
from pytest_abgate.host.logs import remedy_for
from pytest_abgate.host.ports import Ports
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.plan import launches
from pytest_abgate.plan.changes import changed_settings, changed_versions
from pytest_abgate.plan.manifest import scripted_notice, settings_of
from pytest_abgate.records import Gpu
from pytest_abgate.sweep import slurm
from tests.support.setups import starter, steps

SGLANG = ("baseline.kind=sglang", "candidate.engine=sglang")
ROLES = ("baseline", "candidate")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("engine", [(), SGLANG], ids=["vllm", "sglang"])
@pytest.mark.parametrize("leg", ["qwen3.6", "glm-5.2"])
def test_a_nightly_leg_on_the_cpu_takes_no_gpu_whatever_its_runner_says(leg, engine):
    plan = starter(leg, "device=cpu", "mode=concurrent", *engine)

    for role in ROLES:
        step = steps(plan, role)[0]
        assert plan.arms[role].gpus == ()
        assert plan.arms[role].backend == "weights"
        assert step.env["CUDA_VISIBLE_DEVICES"] == ""
        assert not {"--tensor-parallel-size", "--gpu-memory-utilization", "--mem-fraction-static"} & set(step.argv)
        assert ("--device cpu" in step.shell()) == bool(engine)


@pytest.mark.parametrize(("device", "is_patient"), [("cpu", True), ("gpu", False)])
def test_no_server_takes_an_engine_on_the_cpu_for_dead_because_it_is_slow(device, is_patient):
    vllm, _ = steps(starter("qwen3.6", f"device={device}"), "candidate")
    sglang, smg = steps(starter("qwen3.6", f"device={device}", *SGLANG), "candidate")

    assert ("VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS" in vllm.env) == is_patient
    assert ("--watchdog-timeout" in sglang.argv) == is_patient
    assert ("--disable-health-check" in smg.argv) == is_patient


@pytest.mark.parametrize(("own", "size"), [("", "1048576"), ("--max-tree-size 7", "7")])
def test_smg_remembers_few_prompts_in_a_cross_check_unless_the_arm_says_otherwise(own, size):
    plan = starter("qwen3.6", f"candidate.gateway_args={own or '--log-json'}")
    live, played_back = (steps(each, "candidate")[-1].shell() for each in (plan, plan.as_frontends()))

    assert re.findall(r"--max-tree-size (\d+)", played_back) == [size]
    assert ("--max-tree-size" in live) == bool(own)


@pytest.fixture
def four_gpus(monkeypatch):
    devices = [nvml.Device(number, f"GPU-{letter}", "H100") for number, letter in enumerate("dcba")]
    monkeypatch.setattr(nvml, "devices", lambda: devices)
    return devices


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize("engine", [(), SGLANG], ids=["vllm", "sglang"])
@pytest.mark.parametrize("role", ROLES)
def test_an_engine_gets_nvml_s_indices_of_the_gpus_that_were_locked(engine, role):
    locked = [Gpu(0, "GPU-a", "H100"), Gpu(1, "GPU-c", "H100")]
    step = launches.launch(starter("qwen3.6", *engine), role, locked, lambda: 8000, "/tmp").steps[0]

    assert (step.env["CUDA_VISIBLE_DEVICES"], step.env["CUDA_DEVICE_ORDER"]) == ("3,1", "PCI_BUS_ID")


@pytest.mark.usefixtures("four_gpus")
def test_a_command_s_gpus_placeholder_keeps_the_uuids():
    plan = starter("qwen3.6", "candidate.kind=command", "candidate.command=serve {gpus}")
    (step,) = launches.launch(plan, "candidate", [Gpu(0, "GPU-b", "H100")], lambda: 8000, "/tmp").steps

    assert (step.argv, step.env["CUDA_VISIBLE_DEVICES"]) == (("serve", "GPU-b"), "2")


def test_uuids_stay_where_a_hidden_gpu_makes_cuda_count_otherwise(four_gpus, monkeypatch):
    del four_gpus[0]
    monkeypatch.setattr(nvml, "cuda_visible_uuids", lambda environment: ["GPU-a"])

    assert cuda_environment([Gpu(2, "GPU-b", "H100")])["CUDA_VISIBLE_DEVICES"] == "GPU-b"


@pytest.mark.parametrize("role", ROLES)
def test_the_ports_of_dp_attention_are_claimed_with_sglang_s_own(role):
    ports = Ports()
    plan = starter("qwen3.6", *SGLANG, "dp_attention=true")
    port = launches.launch(plan, role, [], ports.take, "/tmp").steps[0].port

    for offset in range(233, 240):
        with socket.socket(socket.AF_UNIX) as rival, pytest.raises(OSError, match="in use"):
            rival.bind(f"\0abgate-port-{port + offset}")
    ports.release()


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "mine.j2"
    path.write_text("{% for m in messages %}{{ m.content }}{% endfor %}{{ 'Reply:' if add_generation_prompt }}")
    return path


@pytest.mark.parametrize("engine", [(), SGLANG], ids=["vllm", "sglang"])
def test_chat_template_reaches_each_frontend_and_no_worker(template, engine):
    plan = starter("qwen3.6", f"chat_template={template}", *engine)
    (alone,), (worker, gateway) = (steps(plan, role) for role in ROLES)
    given = [step.argv[step.argv.index("--chat-template") + 1] for step in (alone, gateway)]

    assert [open(path).read() for path in given] == [template.read_text()] * 2  # noqa: SIM115
    assert given[0].endswith(".jinja") == bool(engine)
    assert "--chat-template" not in worker.argv


def test_the_scripted_model_renders_and_counts_its_turns_by_the_arm_s_template(template):
    folder = stand_in(starter("demo", f"chat_template={template}").leg.baseline).folder
    card = json.loads((folder / "abgate.json").read_text())

    assert (card["template"], card["turn_marker"]) == (template.read_text(), "Reply:")


@pytest.mark.parametrize(
    ("text", "message"), [(None, "cannot be read"), (" ", "is empty"), ("\n{% if %}", "line 2 is not Jinja")]
)
def test_a_template_that_cannot_work_is_refused_as_the_leg_loads(tmp_path, text, message):
    if text is not None:
        (tmp_path / "t.jinja").write_text(text)

    with pytest.raises(InputError, match=message):
        starter("qwen3.6", f"chat_template={tmp_path / 't.jinja'}")


def test_a_template_is_never_silently_left_out_of_a_command(template):
    arm = ("candidate.kind=command", f"chat_template={template}")

    with pytest.raises(InputError, match=r"Put \{chat_template\} in its command"):
        starter("qwen3.6", *arm, "candidate.command=serve")
    (step,) = steps(starter("qwen3.6", *arm, "candidate.command=serve {chat_template}"), "candidate")
    assert step.argv == ("serve", str(template))


def test_a_resume_notices_an_edited_template_and_a_device_that_an_older_run_did_not_record(template):
    plan = starter("qwen3.6", f"chat_template={template}")
    before = launches.describe(plan, "candidate")
    template.write_text("Edited.")
    older = settings_of(starter("qwen3.6"))
    del older["candidate"]["device"], older["candidate"]["chat_template"]

    assert "chat_template has changed" in next(
        changed_versions("candidate", before, launches.describe(plan, "candidate"))
    )
    assert changed_settings(older, settings_of(starter("qwen3.6"))) == []
    assert changed_settings(older, settings_of(starter("qwen3.6", "candidate.device=cpu"))) == [
        'candidate.device was "gpu" and is now "cpu"'
    ]


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ((), {"tp", "max_model_len", "gpu_memory_utilization"}),
        (("device=cpu",), {"max_model_len"}),
        (("candidate.kind=command", "candidate.command=serve"), set()),
    ],
)
def test_the_remedy_for_running_out_of_memory_names_only_keys_that_the_arm_uses(overrides, named):
    advice = remedy_for("CUDA out of memory", starter("qwen3.6", *overrides).arms["candidate"].uses).advice

    assert {key for key in ("tp", "max_model_len", "gpu_memory_utilization") if f" {key}" in advice} == named


@pytest.mark.parametrize(
    ("parties", "said"),
    [
        (["baseline", "candidate"], "no real model was scored"),
        (["user", "judge"], "played the user simulator and the judge. The agent was not scripted"),
        (["baseline", "user"], "played the baseline and the user simulator, so this run does not compare"),
    ],
)
def test_the_notice_says_which_party_was_scripted(parties, said):
    assert said in scripted_notice(parties, ROLES)


@pytest.mark.parametrize(
    ("overrides", "memory"),
    [
        ((), "278528M"),
        (("slurm.partition=small",), "90000M"),
        (("slurm.mem-per-gpu=9G",), None),
        (("slurm.mem=0",), "0"),
    ],
)
def test_a_slurm_job_asks_for_memory_but_for_no_more_than_a_node_has(monkeypatch, overrides, memory):
    monkeypatch.setattr(slurm, "ask", lambda *command: "big* 2000000\nsmall 90000\n")

    assert slurm.request(starter("qwen3.6", *overrides)).get("mem") == memory
