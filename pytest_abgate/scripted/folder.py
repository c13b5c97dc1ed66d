"""Generates the folder that real frontends load in place of weights."""

import dataclasses
import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from . import o200k, template
from .families import harmony
from .family import THINK, Family
from .model import CARD_FILE, CONTEXT_LENGTH, ModelCard
from .vocabulary import END, START, ByteVocabulary

PLUGIN = "vllm-plugin"
"""The subfolder that goes on vLLM's PYTHONPATH. Nothing is installed, so real runs never see the plugin."""
_PACKAGE = "abgate_scripted"
_HERE = Path(__file__).parent
Json = dict[str, Any]


class UnusableError(Exception):
    """A vocabulary or a template cannot be used. The message gives the reason and the remedy."""


def generated_card(family: Family, own_template: str | None = None) -> ModelCard:
    """The card for a generated tokenizer, with the arm's own chat template or else a generated one."""
    if family is harmony.FAMILY:
        return ModelCard(family.name, "o200k", list(harmony.ENDS), "<|call|>", marks_new_turn=False)
    if own_template is None:
        return ModelCard(family.name, "bytes", [END], f"{START}assistant", template=template.generated(family))
    names = {"eos_token": END}
    marker = _turn_marker(own_template, names)
    return ModelCard(family.name, "bytes", [END], marker, template=own_template, template_variables=names)


def real_card(family: Family, real: Path, own_template: str | None = None) -> ModelCard:
    """The card for the tokenizer in a real model's folder, with the arm's own chat template or else the model's."""
    try:
        config = json.loads((real / "tokenizer_config.json").read_bytes())
        separate = real / "chat_template.jinja"
        text = separate.read_text(encoding="utf-8") if separate.exists() else config.get("chat_template")
        text = own_template or text
        if not isinstance(text, str) or not (real / "tokenizer.json").exists():
            raise UnusableError("it has no tokenizer.json with a Jinja chat template")
        tokens = {
            name: each for name, each in config.items() if name.endswith("_token") and isinstance(each, str | dict)
        }
        names = {name: each if isinstance(each, str) else each["content"] for name, each in tokens.items()}
        ends = [names["eos_token"]]
    except (OSError, ValueError, LookupError, AttributeError) as error:
        raise UnusableError(f"its tokenizer or chat template cannot be read: {error}") from None
    return ModelCard(family.name, "real", ends, _turn_marker(text, names), template=text, template_variables=names)


def _turn_marker(text: str, names: dict[str, str]) -> str:
    """What a chat template writes to open a turn of the assistant. The scripted model counts its turns by it."""
    question = {"messages": [{"role": "user", "content": "Hi"}]}
    try:
        closed, opened = (template.render(text, question, names, ask=ask) for ask in (False, True))
    except Exception as error:  # A template can raise anything.
        raise UnusableError(f"its chat template cannot be rendered: {error}") from None
    marker = opened.removeprefix(closed).partition(THINK)[0].strip()
    if not marker or not opened.startswith(closed):
        raise UnusableError("its chat template marks no turn of the assistant under add_generation_prompt")
    return marker


def _tokenizer(card: ModelCard, family: Family, source: Path | None) -> Json:
    if source is None:
        return ByteVocabulary.with_markup(family.tokens).tokenizer_json(special=(START, END))
    if card.vocabulary == "o200k":
        return o200k.load(source).tokenizer_json(special=harmony.SPECIAL)
    import tokenizers

    real = tokenizers.Tokenizer.from_file(str(source))
    # vLLM's parsers look their markup up in the vocabulary, and a model of another family lacks it.
    real.add_tokens([token for token in family.tokens if real.token_to_id(token) is None])
    return dict(json.loads(real.to_str()))


def _documents(card: ModelCard, tokenizer: Json) -> dict[str, Json]:
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ends = [ids[token] for token in card.ends]
    # vLLM takes harmony and its reasoning parser from the model's type.
    is_harmony = card.vocabulary == "o200k"
    return {
        CARD_FILE: dataclasses.asdict(card),
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {
            **card.template_variables,
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": card.ends[0],
            "model_max_length": CONTEXT_LENGTH,
            "chat_template": card.template or template.generated(harmony.FAMILY),
        },
        "generation_config.json": {"eos_token_id": ends},
        # The smallest model that vLLM accepts. Its weights are never asked for.
        "config.json": {
            "architectures": ["GptOssForCausalLM" if is_harmony else "LlamaForCausalLM"],
            "model_type": "gpt_oss" if is_harmony else "llama",
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "num_hidden_layers": 1,
            "max_position_embeddings": CONTEXT_LENGTH,
            "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
            "vocab_size": max(ids.values()) + 1,
            "bos_token_id": None,
            "eos_token_id": ends[0],
            "dtype": "float32",
        },
    }


def plugin_files() -> dict[str, str]:
    """The files of our vLLM plugin, by their paths within a model's folder."""
    info = f"{PLUGIN}/{_PACKAGE}-0.dist-info"
    return {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: 0\n",
        f"{info}/entry_points.txt": (
            f"[vllm.platform_plugins]\n{_PACKAGE} = {_PACKAGE}.vllm_entry:platform\n"
            f"[vllm.general_plugins]\n{_PACKAGE} = {_PACKAGE}.vllm_entry:chunks\n"
        ),
        **{
            f"{PLUGIN}/{_PACKAGE}/{source.relative_to(_HERE)}": source.read_text(encoding="utf-8")
            for source in sorted(_HERE.rglob("*.py"))
        },
    }


def model_folder(cache: Path, family: Family, card: ModelCard, real: Path | None = None) -> Path:
    """Write the model's folder unless it exists. Its name is a hash of its sources, so runs can share it."""
    source = real / "tokenizer.json" if real else None
    if card.vocabulary == "o200k":
        source = o200k.find()
    if card.vocabulary == "o200k" and source is None:
        raise UnusableError(f"harmony needs {o200k.FILE}. Put it in a folder, and name that in {o200k.FOLDER_VARIABLE}")
    files = plugin_files()
    recipe = json.dumps([files, dataclasses.asdict(card)]).encode() + (source.read_bytes() if source else b"")
    # Not after the family: SMG picks parsers from a path's words when the leg names none.
    folder = cache / "scripted" / hashlib.sha256(recipe).hexdigest()[:12]
    if not folder.exists():
        documents = _documents(card, _tokenizer(card, family, source))
        files |= {name: json.dumps(document, ensure_ascii=False) for name, document in documents.items()}
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
        if source and card.vocabulary == "o200k":
            shutil.copyfile(source, draft / o200k.FILE)
        try:
            draft.rename(folder)
        except OSError:
            shutil.rmtree(draft)  # Another run got there first.
    return folder
