"""legs.toml as people type it and as editors save it."""

import codecs
import tempfile
from pathlib import Path

import pytest
from hypothesis import strategies as st

from pytest_abgate.errors import InputError
from pytest_abgate.legs.schema import SHARED_ARM_KEYS, Arm, Leg
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.registry import load_registry
from pytest_abgate.plan.request import LegRequest
from tests.support.seeded import given
from tests.support.site import ROOT, toml

REGISTRY = load_registry(Path("/nowhere/legs.toml"))
LEG = """# Café
[[leg]]
name = "night"
model = "m"
baseline = { kind = "vllm", gpus = [0] }
candidate = { kind = "smg", gpus = [1] }
"""


def load(data=LEG, *overrides, name="night"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "legs.toml"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return LegPlan.of(LegRequest(path, name, overrides), REGISTRY).leg


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + LEG.replace("\n", "\r\n").encode(),
        LEG.replace("\n", "\r").encode(),
        LEG.replace("\n", "\r\r\n").encode(),
        LEG.encode("utf-16"),
        LEG.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + LEG.encode("utf-16-be"),
    ],
)
def test_every_way_of_saving_gives_the_same_leg(saved):
    assert load(saved) == load()


@pytest.mark.parametrize(
    ("typed", "read", "expected"),
    [
        ('baseline.gpus="2, 3"', lambda leg: leg.baseline.gpus, (2, 3)),
        ("baseline.gpus=2-4", lambda leg: leg.baseline.gpus, (2, 3, 4)),
        ("baseline.gpus=2", lambda leg: leg.baseline.gpus, (2,)),
        ('domains="retail, airline"', lambda leg: leg.domains, ("retail", "airline")),
        ("engine_args=--a 1 --b '{\"c\": 2}'", lambda leg: leg.candidate.engine_args, ("--a", "1", "--b", '{"c": 2}')),
        ('engine_args=["--block-size", 256]', lambda leg: leg.baseline.engine_args, ("--block-size", "256")),
        ("model_cache=~/models", lambda leg: leg.baseline.model_cache, Path.home() / "models"),
        ("user.url=localhost:80/", lambda leg: leg.user.url, "http://localhost:80/v1"),
        ("user.url=https://host/v1/", lambda leg: leg.user.url, "https://host/v1"),
        ("user.url=http://host/v1/chat/completions", lambda leg: leg.user.url, "http://host/v1"),
        ("candidate.tool_parser=none", lambda leg: leg.candidate.tool_parser, None),
        ('trials="3"', lambda leg: leg.trials, 3),
        ("max_model_len=4096", lambda leg: leg.baseline.max_model_len, "4096"),
        ("env.FLAG=1", lambda leg: leg.baseline.env, {"FLAG": "1"}),
        ("model=3.10", lambda leg: leg.baseline.model, "3.10"),
        ("user.model=1e3", lambda leg: leg.user.model, "1e3"),
        ("candidate.name=0x10", lambda leg: leg.candidate.name, "0x10"),
        ("labels.version=1.10", lambda leg: leg.labels, {"version": "1.10"}),
        ("env={ X = 1.10 }", lambda leg: leg.baseline.env, {"X": "1.10"}),
        ('engine_args=["--x", 1.10]', lambda leg: leg.baseline.engine_args, ("--x", "1.10")),
        ("sampling.temperature=0.10", lambda leg: leg.sampling["temperature"], 0.1),
    ],
)
def test_values_are_read_as_they_were_meant(typed, read, expected):
    assert read(load(LEG + 'user = "sim"\n', typed)) == expected


@pytest.mark.parametrize(
    "text", ["1.10", "1_000", "+1", "007", "1e3", "true", "inf", "2026-01-02", "[1,2]", "1 # a", ""]
)
def test_a_key_that_takes_text_gets_what_was_typed(text):
    assert load(LEG, f"env.X={text}").baseline.env == {"X": text}


def test_a_number_in_the_file_keeps_its_digits_where_the_key_takes_text():
    assert load(LEG + "env = { X = 1.10 }\n").baseline.env == {"X": "1.10"}


def test_the_later_layer_wins_whether_it_is_on_the_leg_or_on_an_arm():
    text = '[defaults]\nbaseline = { tp = 8, venv = "/a" }\n' + LEG.replace("gpus = [1]", 'venv = "/b"') + "tp = 1\n"

    assert (load(text).baseline.tp, load(text).baseline.venv) == (1, Path("/a"))
    assert load(text, "venv=/c").candidate.venv == Path("/c")


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (LEG, ["candidate.tool_parsr=x"], 'unknown key "candidate.tool_parsr". Did you mean "tool_parser"?'),
        (LEG, ["script.quirks.unclosed=1"], 'Did you mean "unclosed_think"?'),
        (LEG, ["tool_parser=x"], "Write baseline.tool_parser or candidate.tool_parser"),
        (LEG, ["candidate.kind=smgg"], 'Did you mean "smg"?'),
        (LEG, ["candidate.gpus=0"], 'overlap on GPU 0. Give each arm its own, or use mode = "sequential"'),
        (LEG, ["tp=2"], 'baseline.gpus has 1 GPU, but tp = 2. List 2 GPUs, or use gpus = "auto".'),
        (LEG, ["engine_args=-dp 2 --pipeline-parallel-size=2"], "with its engine_args it needs 4"),
        (LEG, ["engine_args=--tensor-parallel-size 2"], "with its engine_args it needs 2"),
        (LEG, ["baseline.gpus=[]"], "baseline.gpus is empty"),
        ("[runners.blackwell]\n" + LEG, ["runner=Blackwel"], 'Did you mean "blackwell"?'),
        (LEG, ["candidate.name=vllm"], 'both arms are named "vllm"'),
        (LEG, ["name=retail-night"], "`-k retail` would select the whole leg"),
        (LEG, ["tasks=-1"], "tasks must be greater than or equal to 0"),
        (LEG, ["known_faults=empty"], 'Did you mean "empty_reply"?'),
        (LEG, ["user.model=m", "user.api_key_env=sk-abc123"], "not the key itself"),
        (LEG, ["engine_args=--api-key sk-abc123"], "would show the key"),
        (LEG, ["tasks"], "expected KEY=VALUE"),
        (LEG + LEG, [], 'two legs are named "night"'),
        (LEG.replace("[[leg]]", "[leg]"), [], "in double brackets"),
        (LEG.replace("[[leg]]", "[[legs]]"), [], 'Did you mean "leg"?'),
        (LEG.replace('"m"', "“m”"), [], "line 4, column 9). Replace the curly quotes"),
        (LEG + "stop_early = True", [], "in lower case"),
    ],
)
def test_a_refusal_names_the_place_and_the_remedy(text, overrides, message):
    with pytest.raises(InputError) as refusal:
        load(text, *overrides)

    assert message in str(refusal.value)
    assert "abc123" not in str(refusal.value)


def leg_or_one_line(*arguments, **keywords):
    try:
        return isinstance(load(*arguments, **keywords), Leg)
    except InputError as error:
        return "legs.toml" in str(error) or "--leg-set" in str(error)


words = st.sampled_from(["auto", "0,1", "url", "command", "scripted", "~", "http://[", "http://a:b", "'", ""])
scalars = (
    words | st.text(max_size=6) | st.integers(-2, 9) | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()
)
arm_keys = st.sampled_from([*Arm.model_fields, "url", "command", "gateway_command", "quirks"])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(arm_keys, inner, max_size=2))
keys = st.sampled_from([*Leg.model_fields, *SHARED_ARM_KEYS]) | arm_keys.map("candidate.{}".format)


@given(st.lists(st.tuples(keys, values), max_size=3))
def test_any_values_give_a_leg_or_a_clear_error(settings):
    assert leg_or_one_line(LEG, *(f"{key}={toml(value)}" for key, value in settings))


@given(st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=8))
def test_any_damage_to_the_starter_gives_a_leg_or_a_clear_error(start, length, noise):
    data = (ROOT / "legs.toml").read_bytes()

    assert leg_or_one_line(data[:start] + noise + data[start + length :], name="qwen3.6")


def test_leg_set_keeps_a_time_as_text_and_reads_a_quoted_key():
    quoted = ('prices."gpt-4.1".input=2', "prices.'gpt-4.1'.output=8", 'prices."a=b"={ input = 1, output = 1 }')
    leg = load(LEG, "slurm.time=12:00:00", "runner=2026-12-26", *quoted, "prices.org/model={ input = 1, output = 1 }")

    assert (leg.slurm, leg.runner) == ({"time": "12:00:00"}, "2026-12-26")
    assert (list(leg.prices), leg.prices["gpt-4.1"].output) == (["gpt-4.1", "a=b", "org/model"], 8)
    assert load(f"{LEG}slurm = {{ time = 01:30:00 }}").slurm == {"time": "01:30:00"}
