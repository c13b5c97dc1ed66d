"""Finds, calls and prices models by their litellm names. All use of litellm in our own process is here."""

import datetime
import functools
import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

from pytest_abgate.errors import RunError
from pytest_abgate.host.environment import proxy_variables
from pytest_abgate.legs.schema import Simulator
from pytest_abgate.records import Usage
from pytest_abgate.tap.endpoint import Answer, Endpoint
from pytest_abgate.tap.retries import retry_after

_PRICE_LIST = "model_prices_and_context_window_backup.json"
_OPENAI_MODEL = re.compile(r"openai/|(ft:)?(gpt-|chatgpt-|o\d)")


def _litellm() -> Any:
    """Import litellm, set up to stay quiet. That takes seconds, so OpenAI's own models and plain URLs do without it."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    # In its default mode it loads any .env file that it finds.
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    os.environ.update(proxy_variables())
    import litellm

    litellm.suppress_debug_info = True
    litellm.telemetry = False
    return litellm


def key_from(variable: str | None) -> str | None:
    """Read an API key from this environment variable, or return None if no variable is named."""
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        raise RunError(f"{variable} is not set. Export it, or name another variable in api_key_env.")
    if not key.isprintable() or not key.isascii():
        raise RunError(f"{variable} holds a line break or another character that no key has. Export it again.")
    return key


def endpoint_for(simulator: Simulator) -> Endpoint:
    """Work out where a simulator's requests go, and with which key.

    A provider's usual key goes only to that provider's usual address: a `url` gets `api_key_env` or nothing.
    """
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


@functools.cache
def _price_list() -> dict[str, Any]:
    """Read the price list that litellm ships, without importing litellm."""
    spec = importlib.util.find_spec("litellm")
    try:
        return dict(json.loads(Path(str(spec and spec.origin)).with_name(_PRICE_LIST).read_bytes()))
    except (OSError, ValueError):
        return {}


def _listing(model: str) -> dict[str, Any]:
    """The model's entry in litellm's list, whose names may or may not have the provider in front."""
    provider, _, name = model.partition("/")
    listed: dict[str, Any] = _price_list().get(model) or _price_list().get(name) or {}
    return listed if model in _price_list() or listed.get("litellm_provider") == provider else {}


def retirement(model: str) -> datetime.date | None:
    """The day on which the model's provider stops serving it, or None if none is listed."""
    try:
        return datetime.date.fromisoformat(_listing(model).get("deprecation_date", ""))
    except (ValueError, TypeError):
        return None


def list_price(model: str) -> tuple[float, float] | None:
    """The model's list price in dollars per million input and output tokens, or None if it is unknown."""
    listed = _listing(model)
    prices: list[Any] = [listed.get(f"{way}_cost_per_token") for way in ("input", "output")]
    return (prices[0] * 1e6, prices[1] * 1e6) if None not in prices and any(prices) else None


def cost(usage: Usage, price: tuple[float, float] | None) -> float | None:
    """The cost of this usage in dollars, or None if the price or the tokens are unknown."""
    if price is None or usage.prompt is None or usage.completion is None:
        return None
    return (usage.prompt * price[0] + usage.completion * price[1]) / 1e6


async def complete(endpoint: Endpoint, body: bytes) -> Answer:
    """Send one Chat Completions request through litellm. A provider's failure comes back as an `Answer` too."""
    request = {**json.loads(body), "model": endpoint.model, "api_base": endpoint.url, "api_key": endpoint.key}
    try:
        reply = await _litellm().acompletion(**request, num_retries=0, max_retries=0, drop_params=True)
    except Exception as error:  # Each provider's failures come as classes of their own.
        status = getattr(error, "status_code", None) or 500
        headers = getattr(error, "litellm_response_headers", None) or {}
        described = json.dumps({"error": {"message": str(error)}}).encode()
        return Answer(status=status, body=described, retry_after=retry_after(headers.get("retry-after")))
    return Answer(status=200, body=reply.model_dump_json().encode())
