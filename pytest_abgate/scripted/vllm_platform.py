"""An out-of-tree vLLM platform without a device. It reaches into vLLM 0.27.1 to 0.36."""

from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum

from .mailbox import Mailbox
from .own_limit import driving


class ScriptedPlatform(Platform):  # type: ignore[misc]
    """A vLLM platform that needs no device, and has vLLM use the scripted executor."""

    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def import_kernels(cls) -> None:
        """Do nothing, since this platform has no kernels."""

    @classmethod
    @driving("vLLM")
    def check_and_update_config(cls, vllm_config: Any) -> None:
        executor = "PlaybackExecutor" if Mailbox.from_environment() else "ScriptedExecutor"
        vllm_config.parallel_config.distributed_executor_backend = f"{__package__}.vllm_executor.{executor}"
        vllm_config.cache_config.enable_prefix_caching = False
        # For a hybrid model, vLLM has by now set this for the prefix cache, and it refuses the one without the other.
        vllm_config.cache_config.mamba_block_size = None
        scheduler = vllm_config.scheduler_config
        scheduler.async_scheduling = False
        if vllm_config.model_config is not None:
            # Without a KV cache there is no chunked prefill, so a prompt over this limit would wait for ever.
            scheduler.max_num_batched_tokens = vllm_config.model_config.max_model_len
