"""vLLM calls this while its own modules are half imported, so it only names the platform."""


def platform() -> str:
    return f"{__package__}.vllm_platform.ScriptedPlatform"
