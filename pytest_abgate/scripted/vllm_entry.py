"""Our two vLLM plugins. vLLM imports this while its own modules are half imported, so it imports nothing by itself."""


def platform() -> str:
    return f"{__package__}.vllm_platform.ScriptedPlatform"


def chunks() -> None:
    from vllm.v1.engine import async_llm

    from .vllm_chunks import CuedCollector

    async_llm.RequestOutputCollector = CuedCollector
