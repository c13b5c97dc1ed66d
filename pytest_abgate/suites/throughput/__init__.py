"""Speed under load, measured by `vllm bench serve` and past the tap (docs/suites/throughput.md)."""
