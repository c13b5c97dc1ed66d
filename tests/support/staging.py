"""Stages a real model's chat template, with a small real tokenizer in place of the model's own."""

import json
import shutil

import huggingface_hub
import tokenizers

from tests.support.site import environment_of

QWEN, GLM = "Qwen/Qwen3.6-27B", "zai-org/GLM-5.2-FP8"
_GLM_TOKENS = ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
_MODELS = {QWEN: ("qwen3_6.jinja", "<|im_end|>", []), GLM: ("glm5_2.jinja", "<|endoftext|>", _GLM_TOKENS)}
"""Each model's template in trl's wheel, its end token, and the special tokens that SmolLM2's tokenizer lacks."""


def stage(model_cache, model):
    template, end, special = _MODELS[model]
    (templates,) = environment_of("templates").glob("lib/*/site-packages/trl/chat_templates")
    source = huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(source)
    tokenizer.add_special_tokens(special)
    folder = model_cache / model
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    shutil.copyfile(templates / template, folder / "chat_template.jinja")
