"""Simulators by their litellm names. Everything that touches litellm in our own process is here."""

import json
import os
import re
from typing import Any

from pytest_abgate.errors import RunError
from pytest_abgate.legs.schema import Simulator
from pytest_abgate.records import Usage
from pytest_abgate.tap.endpoint import Answer, Endpoint

_OPENAI_MODEL = re.compile(r"openai/|(ft:)?(gpt-|chatgpt-|o\d)")


def _litellm() -> Any:
    """Importing it takes seconds, so OpenAI's own models and plain URLs do without."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    # In its default mode it loads any .env file that it finds.
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    import litellm

    litellm.suppress_debug_info = True
    litellm.telemetry = False
    return litellm


def key_from(variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        raise RunError(f"{variable} is not set. Export it, or name another variable in api_key_env.")
    if not key.isprintable() or not key.isascii():
        raise RunError(f"{variable} holds a line break or another character that no key has. Export it again.")
    return key


def endpoint_for(simulator: Simulator) -> Endpoint:
    """A provider's usual key goes only to that provider's usual address: a `url` gets `api_key_env` or nothing."""
    model, url = simulator.model, simulator.url
    if url and ("/" not in model or model.startswith(("openai/", "hosted_vllm/"))):
        return Endpoint(re.sub("^(openai|hosted_vllm)/", "", model), url, key_from(simulator.api_key_env))
    if not url and _OPENAI_MODEL.match(model):
        base = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE") or "https://api.openai.com/v1"
        key = key_from(simulator.api_key_env or "OPENAI_API_KEY")
        return Endpoint(model.removeprefix("openai/"), base.rstrip("/"), key)

    litellm, key = _litellm(), key_from(simulator.api_key_env)
    if url:
        if model.partition("/")[0] not in litellm.provider_list:
            return Endpoint(model, url, key)
        # litellm adds the version to Anthropic's path by itself. Given no key, it would look up the provider's.
        base = url.removesuffix("/v1") if model.startswith("anthropic/") else url
        return Endpoint(model, base, key or "none", through_litellm=True)
    try:
        litellm.get_llm_provider(model)
    except litellm.BadRequestError:
        raise RunError(f'litellm knows no provider for "{model}". Write provider/model, or give a url.') from None
    return Endpoint(model, None, key, through_litellm=True)


def price(model: str, usage: Usage) -> float | None:
    """In dollars, at litellm's list prices. None where it has none, or the tokens are unknown."""
    prices = _litellm().model_cost
    listed = prices.get(model) or prices.get(model.partition("/")[2]) or {}
    try:
        return float(usage.prompt * listed["input_cost_per_token"] + usage.completion * listed["output_cost_per_token"])
    except (KeyError, TypeError):
        return None


async def complete(endpoint: Endpoint, body: bytes) -> Answer:
    request = {**json.loads(body), "model": endpoint.model, "api_base": endpoint.url, "api_key": endpoint.key}
    try:
        reply = await _litellm().acompletion(**request, num_retries=0, max_retries=0, drop_params=True)
    except Exception as error:  # Each provider's failures come as classes of their own.
        status = getattr(error, "status_code", None) or 500
        return Answer(status=status, body=json.dumps({"error": {"message": str(error)}}).encode())
    return Answer(status=200, body=reply.model_dump_json().encode())
