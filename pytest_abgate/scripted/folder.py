"""Generates the folder that real frontends load in place of weights."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

from .family import Family
from .model import CONTEXT_LENGTH, FAMILY_FILE
from .vocabulary import END, Vocabulary

TEMPLATE = Path(__file__).with_name("chat_template.jinja")
PLUGIN = "vllm-plugin"
"""The subfolder that goes on vLLM's PYTHONPATH. Nothing is installed, so real runs never see the plugin."""
_PACKAGE = "abgate_scripted"


def _files(family: Family) -> dict[str, str]:
    vocabulary = Vocabulary(family.tokens)
    documents = {
        FAMILY_FILE: {"family": family.name},
        "tokenizer.json": vocabulary.tokenizer_json(),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": END,
            "model_max_length": CONTEXT_LENGTH,
            "chat_template": TEMPLATE.read_text(),
        },
        "generation_config.json": {"eos_token_id": vocabulary.end},
        # The smallest Llama that vLLM accepts. Its weights are never asked for.
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "max_position_embeddings": CONTEXT_LENGTH,
            "vocab_size": vocabulary.size,
            "bos_token_id": None,
            "eos_token_id": vocabulary.end,
            "dtype": "float32",
        },
    }
    files = {name: json.dumps(document, ensure_ascii=False) for name, document in documents.items()}
    info = f"{PLUGIN}/{_PACKAGE}-0.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: 0\n"
    files[f"{info}/entry_points.txt"] = f"[vllm.platform_plugins]\n{_PACKAGE} = {_PACKAGE}.vllm_entry:platform\n"
    here = Path(__file__).parent
    for source in sorted(here.rglob("*.py")):
        files[f"{PLUGIN}/{_PACKAGE}/{source.relative_to(here)}"] = source.read_text(encoding="utf-8")
    return files


def model_folder(cache: Path, family: Family) -> Path:
    """Named after its content, so that it is written once and runs can share it."""
    files = _files(family)
    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12]
    # Not after the family: SMG picks parsers from a path's words when the leg names none.
    folder = cache / "scripted" / digest
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
        try:
            draft.rename(folder)
        except OSError:
            shutil.rmtree(draft)  # Another run got there first.
    return folder
