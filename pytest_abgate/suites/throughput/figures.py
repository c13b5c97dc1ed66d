"""The figures of one run of the load generator, under the keys that InferenceX publishes."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_abgate.legs.schema import Arm

_MOST_FAILED, _LEAST_OUTPUT = 0.05, 0.75
_KEPT = ("completed", "failed", "duration", "request_throughput", "output_throughput", "total_token_throughput")
_LATENCY = re.compile(r"(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el)_ms")


def gpu_count(arm: Arm) -> int | None:
    """Count the arm's GPUs, or return None for a server whose GPUs the leg does not state."""
    if arm.gpus and arm.gpus != "auto" and "tp" not in arm.model_fields_set and arm.gpus_needed <= 1:
        return len(arm.gpus) * arm.nodes if arm.kind == "command" else 1
    if arm.gpus and arm.gpus_needed:
        return arm.gpus_needed
    return arm.tp if "tp" in arm.model_fields_set else None


def published(raw: Mapping[str, float], gpus: int | None) -> dict[str, Any]:
    """Convert the load generator's raw figures to InferenceX's keys and units."""
    total, output = raw["total_token_throughput"], raw["output_throughput"]
    rates = {"tput_per_gpu": total, "input_tput_per_gpu": total - output, "output_tput_per_gpu": output}
    figures: dict[str, Any] = {key: rate / gpus if gpus else None for key, rate in rates.items()}
    for key, milliseconds in raw.items():
        if found := _LATENCY.fullmatch(key):
            # The generator gives 0 where it has nothing to measure, as for replies of one token.
            figures[key.removesuffix("_ms")] = milliseconds / 1000 if milliseconds or found[1] == "std" else None
            if found[2] == "tpot" and found[1] != "std":
                figures[f"{found[1]}_intvty"] = 1000 / milliseconds if milliseconds else None
    return figures | {key: raw.get(key) for key in _KEPT}


def unfit(raw: Mapping[str, float], output_length: int | None, first_error: str | None) -> str | None:
    """Say why this run's speed means nothing, or return None if the run is sound."""
    if (failed := raw["num_prompts"] - raw["completed"]) > _MOST_FAILED * raw["num_prompts"]:
        first = f"; the first with {first_error[:200]}" if first_error else ""
        return f"{failed} of {raw['num_prompts']} requests failed, which is over {_MOST_FAILED:.0%}{first}"
    # Input tokens count too, so an arm that stops early would look faster.
    if output_length and (mean := raw["total_output_tokens"] / raw["completed"]) < _LEAST_OUTPUT * output_length:
        return (
            f"its replies have {mean:.0f} tokens on average, and not osl = {output_length}: it does not obey ignore_eos"
        )
    return None
