"""Samples and scores token ids with transformers. It is run by path, in an arm's `venv`, and imports nothing of ours.

It takes the requests of vLLM's `/v1/completions` that the logprobs suite sends, and does the plainest arithmetic:
float32, one request at a time, and no cache between requests.
"""

import argparse
import inspect
import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import torch
import transformers

Json = dict[str, Any]


class Model:
    """One model's weights, on the CPU or spread over the visible GPUs."""

    def __init__(self, source: str, *, trusts_code: bool) -> None:
        # A GPU would otherwise multiply float32 with a shorter mantissa.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        gpus = torch.cuda.device_count()
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=trusts_code, device_map="auto" if gpus > 1 else None
        ).eval()
        if gpus == 1:
            self._model.to("cuda")
        ends = self._model.generation_config.eos_token_id
        self._ends = ends if isinstance(ends, list) else [ends]
        self._can_skip_logits = "logits_to_keep" in inspect.signature(self._model.forward).parameters

    def _logprobs(self, ids: list[int], last: int, cache: Any = None) -> tuple[Any, Any]:
        """Return the distribution after each of the `last` ids, and the cache with which to go on."""
        more = {"logits_to_keep": last} if self._can_skip_logits else {}
        given = torch.tensor([ids], device=self._model.device)
        output = self._model(input_ids=given, past_key_values=cache, use_cache=True, **more)
        return output.logits[0, -last:].float().log_softmax(-1), output.past_key_values

    def sample(self, request: Json) -> Json:
        ids: list[int] = []
        logprobs, cache = [], None
        while len(ids) < request["max_tokens"] and (not ids or ids[-1] not in self._ends):
            (row,), cache = self._logprobs(ids[-1:] or request["prompt"], 1, cache)
            ids.append(_draw(row, request))
            logprobs.append(row[ids[-1]].item())
        usage = {"prompt_tokens": len(request["prompt"]), "completion_tokens": len(ids)}
        return {"choices": [{"text": "", "token_ids": ids, "logprobs": {"token_logprobs": logprobs}}], "usage": usage}

    def score(self, request: Json) -> Json:
        """Score the prompt's last `scored_tokens`, in one pass over all of it."""
        prompt, count = request["prompt"], request["scored_tokens"]
        rows, _ = self._logprobs(prompt[:-1], count)
        places = []
        for token, row in zip(prompt[-count:], rows, strict=True):
            listed = [*row.topk(request["prompt_logprobs"]).indices.tolist(), token]
            places.append({each: {"logprob": row[each].item()} for each in listed})
        return {"choices": [{"text": "", "prompt_logprobs": places}]}


def _draw(logprobs: Any, request: Json) -> int:
    chances, ids = (logprobs / request.get("temperature", 1.0)).softmax(-1).sort(descending=True)
    if request.get("top_k", -1) > 0:
        chances = chances[: request["top_k"]] / chances[: request["top_k"]].sum()
    if request.get("top_p", 1.0) < 1:
        chances = chances[chances.cumsum(0) - chances < request["top_p"]]
    return int(ids[torch.multinomial(chances, 1)])


def serve(model: Model, port: int) -> None:
    one_at_a_time = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._answer(200, {})

        def do_POST(self) -> None:
            try:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with one_at_a_time, torch.inference_mode():
                    answer = model.score(request) if "scored_tokens" in request else model.sample(request)
            except Exception as error:  # torch raises many classes, and each costs only this request.
                traceback.print_exc()
                self._answer(500, {"error": {"message": f"{type(error).__name__}: {error}"}})
            else:
                self._answer(200, answer)

        def _answer(self, status: int, document: Json) -> None:
            body = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--trust-remote-code", action="store_true")
    arguments = parser.parse_args()
    serve(Model(arguments.source, trusts_code=arguments.trust_remote_code), arguments.port)
