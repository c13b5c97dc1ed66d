"""Our SGLang plugin, which replaces the forward pass. It reaches into SGLang 0.5.21 and 1.0.1."""

import argparse
import asyncio
import json
import multiprocessing
import os
import pkgutil
import shutil
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from . import model_facts
from .model import CONTEXT_LENGTH
from .own_limit import CANNOT_DRIVE

DROPPED_VARIABLE = "ABGATE_DROPPED_FLAGS"
"""The flags that a scripted run leaves out, as JSON."""
CONFIG_VARIABLE = "ABGATE_SMALL_MODEL"
"""A folder for the config of the small model that SGLang builds in place of the real one."""
_FOLDER = Path(__file__).parents[2]
"""The model's folder, in which this plugin lies."""
_MOST_TURNS = 100
"""The turns of the event loop that a chunk waits for its reader, who may have gone."""


def register() -> None:
    """Register the hooks. SGLang would only log one that fails, and let dummy weights answer."""
    try:
        from sglang.srt.plugins.hook_registry import HookRegistry, HookType

        from . import sglang_scheduler as scheduler

        hooks = {
            "managers.tp_worker.TpModelWorker.forward_batch_generation": (scheduler.forward, HookType.REPLACE),
            "configs.model_config.ModelConfig.from_server_args": (_of_a_small_model, HookType.AROUND),
            "managers.tokenizer_manager.TokenizerManager.init_model_config": (_name_the_real_model, HookType.AFTER),
            "entrypoints.engine._set_envs_and_config": (_start_by_fork, HookType.AFTER),
            "managers.tokenizer_manager.TokenizerManager._handle_batch_output": (_one_at_a_time, HookType.AROUND),
        }
        for target, (hook, kind) in hooks.items():
            pkgutil.resolve_name(f"sglang.srt.{target}")
            HookRegistry.register(f"sglang.srt.{target}", hook, kind)
        _parse_dropped_flags()
    except (ImportError, AttributeError, TypeError) as error:
        sys.exit(f"error: {CANNOT_DRIVE} SGLang: {error}")


def _parse_dropped_flags() -> None:
    """Have SGLang's own parser read the flags that only a GPU run gets, so that it refuses one that it has dropped."""
    from sglang.srt.server_args import ServerArgs

    if dropped := json.loads(os.environ.pop(DROPPED_VARIABLE, "[]")):
        parser = argparse.ArgumentParser(prog="sglang serve", usage=argparse.SUPPRESS)
        ServerArgs.add_cli_args(parser)
        parser.parse_args(["--model-path", "any", *dropped])


def _of_a_small_model(original: Callable[..., Any], *arguments: Any, **given: Any) -> Any:
    """Have SGLang build a model that takes no memory, and that needs no kernel of the real one."""
    folder, real = Path(os.environ[CONFIG_VARIABLE]), model_facts.for_a_gateway(_FOLDER)
    if not folder.exists():
        sizes = {"hidden_size": 16, "vocab_size": real["vocab_size"], "max_position_embeddings": CONTEXT_LENGTH}
        config = model_facts.SMALL_LLAMA | sizes | {"eos_token_id": model_facts.end_ids(_FOLDER)}
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
        if (generation := _FOLDER / "generation_config.json").exists():
            shutil.copy(generation, folder)
    return original(*arguments, **given | {"model_path": str(folder)})


def _name_the_real_model(_: None, manager: Any) -> None:
    """The frontend picks its renderers by the model's type and architectures."""
    real, config = model_facts.for_a_gateway(_FOLDER), manager.model_config.hf_config
    config.architectures, config.model_type = real["architectures"], real["model_type"]


def _start_by_fork(*_: Any, **__: Any) -> None:
    """With no accelerator to upset, the other processes need not import SGLang again."""
    multiprocessing.set_start_method("fork", force=True)


async def _one_at_a_time(original: Callable[..., Awaitable[None]], manager: Any, batch: Any) -> None:
    """Let each stream take its chunk before the next one comes. SGLang would merge them, as the load has it."""
    states = [manager.rid_to_state[name] for name in batch.rids if name in manager.rid_to_state]
    await original(manager, batch)
    for _ in range(_MOST_TURNS):
        if not any(state.out_list for state in states if getattr(state.obj, "stream", False)):
            return
        await asyncio.sleep(0)
