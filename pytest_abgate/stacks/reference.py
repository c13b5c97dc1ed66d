"""The `reference` kind: the model in Hugging Face's transformers, in float32. It only samples and scores ids."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ConfigDict

from pytest_abgate.models.files import trusts_code
from pytest_abgate.stacks.engine import EngineArm
from pytest_abgate.stacks.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.stacks.token_api import Json
from pytest_abgate.stacks.vllm import VllmTokenApi


class ReferenceArm(EngineArm):
    """The keys of a `reference` arm. It takes the place of any kind, so it ignores the keys that only that kind has."""

    model_config = ConfigDict(extra="ignore")


class ReferenceTokenApi(VllmTokenApi):
    """Our server takes vLLM's requests. It answers one at a time, and keeps nothing between them."""

    scores_when_scripted = shares_work = False
    noise_tokens = 8

    def score_request(self, model: str, prompt: Sequence[int], reply: Sequence[int], likeliest: int) -> Json:
        # The logits of a whole long prompt would take gigabytes.
        return super().score_request(model, prompt, reply, likeliest) | {"scored_tokens": len(reply)}


class Reference(Kind[ReferenceArm]):
    """The kind that runs `reference_server.py` with the Python of the arm's `venv`."""

    name = "reference"
    keys = ReferenceArm
    uses = ("tp", "model_cache")
    loads_weights = True
    token_api = ReferenceTokenApi()
    is_reference = True

    def launch(self, arm: ReferenceArm, place: Place) -> Launch:
        port = place.new_port()
        argv = ["python", "-P", str(Path(__file__).with_name("reference_server.py")), place.source, "--port", str(port)]
        if trusts_code(arm):
            argv.append("--trust-remote-code")
        environment = {"HF_HUB_DISABLE_TELEMETRY": "1", **arm.env}
        step = Step("reference", tuple(argv), port, environment, "/health", package="transformers", also_needs="torch")
        return Launch(local_url(port), (step,))
