"""Reads what Switchyard 0.3 says of itself at `/v1/stats` and `/metrics`."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_abgate.records import ModelCounts, Routing


def routing_of(stats: Mapping[str, Any], metrics: str | None) -> Routing:
    routed = stats["routing_overhead"]["count"]
    # routing_fallbacks stays 0 when a model fails, but total_requests counts the second call.
    second_calls = min(stats["total_requests"] - routed, stats["total_errors"])
    fail_opens = re.findall(r"^switchyard_classifier_fail_open_total\b.* (\S+)$", metrics or "", re.MULTILINE)
    return Routing(
        models=_models(stats),
        classifiers=_models(stats.get("classifier") or {}),
        requests=routed,
        overhead_seconds=stats["routing_overhead"]["total_ms"] / 1000,
        fallbacks=max(second_calls, sum((stats.get("routing_fallbacks") or {}).values())),
        fail_opens=None if metrics is None else round(sum(map(float, fail_opens))),
    )


def version_of(metrics: str | None) -> str | None:
    found = re.search(r'^switchyard_build_info\{.*?\bversion="([^"]+)"', metrics or "", re.MULTILINE)
    return found[1] if found else None


def _models(stats: Mapping[str, Any]) -> dict[str, ModelCounts]:
    return {
        name: ModelCounts(
            calls=each["calls"],
            errors=each["errors"],
            prompt=each["prompt_tokens"],
            completion=each["completion_tokens"],
        )
        for name, each in (stats.get("models") or {}).items()
    }
