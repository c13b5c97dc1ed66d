"""The model that SGLang builds in a scripted run. It never runs, unless our hook has failed to replace it."""

from typing import Any

from sglang.srt.models import llama

from ..own_limit import CANNOT_DRIVE, OwnLimitError


class LlamaForCausalLM(llama.LlamaForCausalLM):  # type: ignore[misc]
    """SGLang's Llama, whose dummy weights must never answer."""

    def forward(self, *_: Any, **__: Any) -> Any:
        raise OwnLimitError(f"{CANNOT_DRIVE} SGLang: it has not applied the hook that replaces the forward pass")


EntryClass = LlamaForCausalLM
