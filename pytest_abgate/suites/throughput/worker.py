"""Runs `vllm bench serve`, in vLLM's interpreter. serving.py runs it, and it imports nothing of ours.

Everything that reaches into vLLM 0.36's benchmark is here. The command itself would import vLLM again for each run,
while the GPUs stand idle.
"""

import os
from typing import Any


class Harness:
    """Answers each job with one run of `vllm bench serve`, or with a check of its arguments."""

    def __init__(self) -> None:
        from vllm.benchmarks import serve
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        self._main, self._parser = serve.main, FlexibleArgumentParser()
        serve.add_cli_args(self._parser)

    def _load_tokenizer(self, arguments: Any) -> dict[str, Any]:
        """Try the tokenizer now, since the first run comes only after the arms have loaded their weights."""
        from vllm.tokenizers import get_tokenizer

        try:
            if not arguments.skip_tokenizer_init:
                mode, trusted = arguments.tokenizer_mode, arguments.trust_remote_code
                get_tokenizer(arguments.tokenizer, tokenizer_mode=mode, trust_remote_code=trusted)
        except Exception as error:  # A tokenizer's own code can raise anything.
            reason = " ".join(str(error).split())[:300]
            return {
                "error": f"the load generator cannot load the tokenizer {arguments.tokenizer}: {reason} "
                "Name another in tokenizer, or put the flags that it needs in bench_args."
            }
        return {}

    def answer(self, job: dict[str, Any]) -> dict[str, Any]:
        arguments, unknown = self._parser.parse_known_args(job["arguments"])
        if unknown:
            return {"error": f"vllm bench serve: unrecognized arguments: {' '.join(unknown)}"}
        if job.get("check"):
            return self._load_tokenizer(arguments)
        # This process serves one arm.
        if job["key"]:
            os.environ["OPENAI_API_KEY"] = job["key"]
        result = self._main(arguments)
        errors = [error for error in result.get("errors") or () if error]
        figures = {key: value for key, value in result.items() if isinstance(value, int | float) and abs(value) < 1e300}
        return {"figures": figures, "first_error": errors[0].strip().splitlines()[-1] if errors else None}
