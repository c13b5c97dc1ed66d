"""The real chat templates in trl's wheel, and the frontend and parsers that read each distinct markup among them."""

from typing import NamedTuple

from pytest_abgate.scripted.derivation import NotDerivableError, derive
from pytest_abgate.scripted.folder import GENERATED_NAMES
from tests.support.site import environment_of
from tests.support.staging import real_templates, stage_files


class Markup(NamedTuple):
    template: str
    kind: str
    tool_parser: str
    reasoning_parser: str | None = None
    architecture: str | None = None
    """What config.json has to say, where the frontend picks its renderer by that."""


MARKUPS = {
    "DeepSeek-V3": Markup("deepseekv3_v2", "vllm", "deepseek_v3"),
    "DeepSeek-V3.1": Markup("deepseekv3_v5", "smg", "deepseek31", "deepseek_v31"),
    "DeepSeek-V4.1": Markup("deepseekv4_1_flash", "smg", "deepseek_v41", "deepseek_v41", "DeepseekV41ForCausalLM"),
    "Gemma 4": Markup("gemma4_v10", "vllm", "gemma4", "gemma4"),
    "GLM-4.5": Markup("glm4moe", "smg", "glm45_moe", "glm45"),
    "GLM-5.2": Markup("glm5_2", "smg", "glm47_moe", "glm45"),
    "gpt-oss": Markup("gptoss", "vllm", "openai"),
    "Inkling": Markup("inkling", "vllm", "inkling", "inkling"),
    "LFM2": Markup("lfm2_v2", "vllm", "lfm2"),
    "LFM2.5-VL": Markup("lfm2_2_5_vl_v2", "vllm", "lfm2", "qwen3"),
    "Llama 3.1": Markup("llama3_1", "smg", "llama"),
    "Mistral Medium 3.5": Markup("mistral_medium_3_5", "vllm", "mistral", "mistral"),
    "Muse": Markup("muse_glimmer", "vllm", "muse_glimmer", "muse_glimmer"),
    "OLMo 3": Markup("olmo3_instruct", "vllm", "olmo3"),
    "Qwen3": Markup("qwen3", "vllm", "hermes", "qwen3"),
    "Qwen3.6": Markup("qwen3_6", "smg", "qwen_xml", "qwen3"),
}


def arm_of(markup):
    keys = {"kind": markup.kind, "tool_parser": markup.tool_parser}
    if markup.reasoning_parser:
        keys["reasoning_parser"] = markup.reasoning_parser
    return keys | ({"venv": environment_of("vllm")} if markup.kind == "vllm" else {})


def write_leg(site, template, architecture=None, **keys):
    """Write a conformance leg for a model that is known only by its chat template."""
    keys |= {"suite": "conformance", "chat_template": real_templates()[template]}
    if architecture:
        stage_files(site.path / "models/new-model", template, architecture=architecture)
        keys["model_cache"] = "models"
    site.leg(model="openai/gpt-oss-20b" if template == "gptoss" else "new-model", **keys)


def plain_call(site, markup):
    """Play one call and one text on the markup's frontend, and return the names of the tests that fail."""
    write_leg(site, markup.template, markup.architecture, candidate=arm_of(markup), domains="shapes")
    site.run("-k", "one-call or no-call")
    assert site.summary["coverage"]["scored"] == site.summary["coverage"]["pairs"] == 8
    return [each["task"] for each in site.summary["lost"]]


def family_or_reason(path):
    try:
        return derive(path.read_text(encoding="utf-8"), GENERATED_NAMES)
    except NotDerivableError as error:
        return str(error)
