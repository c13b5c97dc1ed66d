"""Generates the folder that real frontends load in place of weights, from a family and what the real model brings."""

import dataclasses
import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import o200k
from .card import CARD_FILE, ModelCard, generated_template, harmony_template
from .derivation import CALL, Probe, Style
from .families import HARMONY
from .family import TAG, Family
from .model import CONTEXT_LENGTH, generated_vocabulary, special_tokens_of
from .model_facts import SMALL_LLAMA, end_ids, special_tokens, without_quantization
from .rendering import TemplateError, render_real
from .vocabulary import BEGIN, END, OTHER_END, START, TIKTOKEN_FILE, vocabulary_in

PLUGIN = "vllm-plugin"
"""The subfolder that goes on an engine's PYTHONPATH. Nothing is installed, so real runs never see the plugin."""
PACKAGE = "abgate_scripted"
_HERE = Path(__file__).parent
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
Json = dict[str, Any]
Files = Mapping[str, bytes]

GENERATED_NAMES = {"eos_token": END, "bos_token": BEGIN}
"""The special tokens that a chat template is given where the model's own tokenizer is not at hand."""


def _document(files: Files, name: str) -> Json:
    return dict(json.loads(files.get(name, b"{}")))


def _tokenizer(card: ModelCard, family: Family, real: Files) -> Json | None:
    """The contents of tokenizer.json, or None for a model whose frontends read its tiktoken file."""
    if card.vocabulary == "o200k":
        return o200k.load(_o200k_file()).tokenizer_json(special=o200k.SPECIAL)
    if card.vocabulary == "bytes":
        return generated_vocabulary(card, family).tokenizer_json(special=special_tokens_of(card, family))
    if "tokenizer.json" not in real:
        return None
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_buffer(real["tokenizer.json"])
    # vLLM's parsers look their markup up in the vocabulary, and the tokenizer of another family lacks it.
    tokenizer.add_special_tokens([each for each in card.ends if tokenizer.token_to_id(each) is None])
    tokenizer.add_tokens([each for each in family.tokens if tokenizer.token_to_id(each) is None])
    return dict(json.loads(tokenizer.to_str()))


def _token_ids(card: ModelCard, tokenizer: Json | None, real: Files) -> dict[str, int]:
    if tokenizer is None:
        added = _document(real, "tokenizer_config.json")["added_tokens_decoder"]
        ids = {token["content"]: int(number) for number, token in added.items()}
    else:
        vocabulary = tokenizer["model"]["vocab"]
        # A Unigram vocabulary is a list of pieces with their scores.
        ids = vocabulary if isinstance(vocabulary, dict) else {each[0]: n for n, each in enumerate(vocabulary)}
        ids = ids | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    if missing := next((end for end in card.ends if end not in ids), None):
        raise UnusableError(f"its {TIKTOKEN_FILE} has no token {missing}")
    return ids


def _config(card: ModelCard, real: Files, size: int, end: int) -> Json:
    """The real config.json, since frontends choose their renderers by it, or else the smallest that vLLM accepts."""
    # vLLM takes harmony and its reasoning parser from the model's type.
    is_harmony = card.vocabulary == "o200k"
    config = without_quantization(_document(real, "config.json"))
    if not {"hidden_size", "text_config"} & config.keys():
        harmony = {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"} if is_harmony else {}
        config = SMALL_LLAMA | harmony | {"eos_token_id": end} | config
    language_model = config.get("text_config") or config
    language_model["vocab_size"] = max(language_model.get("vocab_size") or 0, size)
    # A cue can be longer than a small model's context.
    language_model["max_position_embeddings"] = CONTEXT_LENGTH
    return config


def _documents(card: ModelCard, family: Family, real: Files) -> dict[str, Json]:
    tokenizer = _tokenizer(card, family, real)
    ids = _token_ids(card, tokenizer, real)
    ends = [ids[token] for token in card.ends]
    settings = {"eos_token": card.ends[0], **card.template_variables, "model_max_length": CONTEXT_LENGTH}
    if chat_template := card.template or card.spare_template:
        settings["chat_template"] = chat_template
    documents = {
        CARD_FILE: dataclasses.asdict(card),
        "generation_config.json": _document(real, "generation_config.json") | {"eos_token_id": ends},
        "config.json": _config(card, real, max(ids.values()) + 1, ends[0]),
    }
    if tokenizer is None:
        return documents | {"tokenizer_config.json": _document(real, "tokenizer_config.json") | settings}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    return documents | {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def plugin_files() -> dict[str, str]:
    """The files of our plugin for vLLM and SGLang, by their paths within a model's folder."""
    info = f"{PLUGIN}/{PACKAGE}-0.dist-info"
    sources = sorted([*_HERE.rglob("*.py"), *_HERE.rglob("*.toml")])
    return {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 0\n",
        f"{info}/entry_points.txt": (
            f"[vllm.platform_plugins]\n{PACKAGE} = {PACKAGE}.vllm_entry:platform\n"
            f"[vllm.general_plugins]\n{PACKAGE} = {PACKAGE}.vllm_entry:chunks\n"
            f"[sglang.srt.plugins]\n{PACKAGE} = {PACKAGE}.sglang_entry:register\n"
        ),
        **{f"{PLUGIN}/{PACKAGE}/{each.relative_to(_HERE)}": each.read_text(encoding="utf-8") for each in sources},
    }


def _o200k_file() -> Path:
    if (path := o200k.find()) is None:
        raise UnusableError(f"harmony needs {o200k.FILE}. Put it in a folder, and name that in {o200k.FOLDER_VARIABLE}")
    return path


def model_folder(cache: Path, family: Family, card: ModelCard, real: Files | None = None) -> Path:
    """Write the model's folder unless it exists. Its name is a hash of its sources, so runs can share it.

    `real` holds the small files of the real model, by name.
    """
    files = {name: data for name, data in (real or {}).items() if name not in _TEMPLATE_FILES}
    if card.vocabulary == "o200k":
        files[o200k.FILE] = _o200k_file().read_bytes()
    files |= {name: text.encode() for name, text in plugin_files().items()}
    recipe = hashlib.sha256(json.dumps([list(files), dataclasses.asdict(card)]).encode())
    for data in files.values():
        recipe.update(data)
    # Not after the family: SMG picks parsers from a path's words when the leg names none.
    folder = cache / "scripted" / recipe.hexdigest()[:12]
    if not folder.exists():
        documents = _documents(card, family, files)
        files |= {name: json.dumps(document, ensure_ascii=False).encode() for name, document in documents.items()}
        _write_whole(folder, files)
    return folder


def _write_whole(folder: Path, files: Files) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    for name, data in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(data)
    try:
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)  # Another run got there first.


class UnusableError(Exception):
    """A vocabulary or a template cannot be used. The message gives the reason and the remedy."""


def generated_card(family: Family, chat_template: str | None = None) -> ModelCard:
    """The card for a generated tokenizer, with a real chat template or else a generated one."""
    if family is HARMONY:
        spare = chat_template or harmony_template()
        return ModelCard(
            family.name, "o200k", list(family.ends), family.ends[1], marks_new_turn=False, spare_template=spare
        )
    ends = list(dict.fromkeys([*family.ends, END, OTHER_END]))
    origin = dict(family.origin) if family.origin else None
    card = ModelCard(family.name, "bytes", ends, f"{START}assistant", family_origin=origin)
    if chat_template is None:
        return dataclasses.replace(card, template=generated_template(family))
    return _with_template(card, family, chat_template, GENERATED_NAMES)


def real_card(family: Family, real: Path, chat_template: str | None) -> ModelCard:
    """The card for the tokenizer in a real model's folder."""
    try:
        names, vocabulary = special_tokens(real), vocabulary_in(real)
        ends = [*family.ends, names["eos_token"], *(vocabulary.decode([each]) for each in end_ids(real))]
    except Exception as error:  # The tokenizers library raises the bare class.
        raise UnusableError(f"its tokenizer cannot be read: {error}") from None
    origin = dict(family.origin) if family.origin else None
    ends = list(dict.fromkeys(filter(None, ends)))
    card = ModelCard(family.name, "real", ends, family.turn_marker, template_variables=names, family_origin=origin)
    if chat_template:
        return _with_template(card, family, chat_template, names)
    if not family.turn_marker:
        raise UnusableError("it has no Jinja chat template")
    return card


def _with_template(card: ModelCard, family: Family, text: str, names: Mapping[str, str]) -> ModelCard:
    found = _turn_marker(family, text, names)
    marker, marks_new_turn = found or (_plain_turn_marker(text, names), True)
    return dataclasses.replace(
        card,
        has_tool_turns=found is not None,
        turn_marker=marker,
        marks_new_turn=marks_new_turn,
        template=text,
        template_variables=dict(names),
        template_is_ours=False,
    )


def _turn_marker(family: Family, text: str, names: Mapping[str, str]) -> tuple[str, bool] | None:
    """Find what a template writes once for each turn with a call, and whether it also opens a new turn with that."""
    for style in (Style(""), Style("", arguments_as_text=True), Style(short_ids=True)):
        probe = Probe(text, names, style)
        try:
            closed = probe.after_question()
            prompts = [probe.after_question(probe.call_and_result() * turns, ask=True) for turns in range(3)]
        except TemplateError:
            continue
        header = prompts[0].removeprefix(closed)
        if family.think:
            header = header.partition(family.think[0].strip())[0]
        for marker in filter(None, [header.strip(), *TAG.findall(family.calls([CALL]))]):
            counts = [prompt.count(marker) for prompt in prompts]
            if counts in ([0, 1, 2], [1, 2, 3]):
                return marker, counts[0] == 1
        # A template that marks no earlier turn still serves every case that has only one.
        if header.strip() and prompts[0].startswith(closed):
            return header.strip(), True
    return None


def _plain_turn_marker(text: str, names: Mapping[str, str]) -> str:
    """Find what follows a user's question in a template that has no tool turns."""
    question = "Which fruit?"
    try:
        prompt = render_real(text, [{"role": "user", "content": question}], {**names, "add_generation_prompt": True})
    except TemplateError as error:
        raise UnusableError(f"its chat template cannot be rendered: {error}") from None
    if question not in prompt:
        raise UnusableError("its chat template leaves the user's message out")
    return prompt.partition(question)[2].strip() or question
