"""Reads what Switchyard 0.3 says of itself at `/v1/stats` and `/metrics`."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_abgate.records import ModelCounts, Routing


def routing_of(stats: Mapping[str, Any], metrics: str | None) -> Routing:
    """Build the router's counts from its parsed `/v1/stats` and the text of its `/metrics`."""
    routed = stats["routing_overhead"]["count"]
    # routing_fallbacks stays 0 when a model fails, but total_requests counts the second call.
    second_calls = min(stats["total_requests"] - routed, stats["total_errors"])
    return Routing(
        models=_models(stats),
        classifiers=_models(stats.get("classifier") or {}),
        requests=routed,
        overhead_seconds=stats["routing_overhead"]["total_ms"] / 1000,
        fallbacks=max(second_calls, sum((stats.get("routing_fallbacks") or {}).values())),
        fail_opens=_counter(metrics, "classifier_fail_open_total"),
        failed_attempts=_counter(metrics, r'upstream_attempts_total.*outcome="\w+_error"'),
        retried=_counter(metrics, "router_retry_recovered_total"),
    )


def _counter(metrics: str | None, pattern: str) -> int | None:
    """Sum the metrics that match, or return None without `metrics`. A counter that is still 0 may be absent."""
    values = re.findall(rf"^switchyard_{pattern}.* (\S+)$", metrics or "", re.MULTILINE)
    return None if metrics is None else round(sum(map(float, values)))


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
