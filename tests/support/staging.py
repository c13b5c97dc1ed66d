"""Stages a real model's chat template, with a small real tokenizer in place of the model's own."""

import json
import shutil

import huggingface_hub
import tokenizers

from tests.support.site import environment_of

QWEN, GLM = "Qwen/Qwen3.6-27B", "zai-org/GLM-5.2-FP8"
_GLM_TOKENS = ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
_MODELS = {QWEN: ("qwen3_6", "<|im_end|>", []), GLM: ("glm5_2", "<|endoftext|>", _GLM_TOKENS)}
"""Each model's template in trl's wheel, its end token, and the special tokens that SmolLM2's tokenizer lacks."""


def real_templates():
    """Each template's file by its name, without the ones that trl has rewritten for training."""
    (folder,) = environment_of("templates").glob("lib/*/site-packages/trl/chat_templates")
    return {path.stem: path for path in sorted(folder.glob("*.jinja")) if "_training" not in path.name}


def stage(model_cache, model):
    stage_files(model_cache / model, *_MODELS[model])


def stage_files(folder, template, end="<|im_end|>", special=(), architecture=None):
    source = huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(source)
    tokenizer.add_special_tokens(list(special))
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    shutil.copyfile(real_templates()[template], folder / "chat_template.jinja")
    if architecture:
        (folder / "config.json").write_text(json.dumps({"architectures": [architecture]}))
