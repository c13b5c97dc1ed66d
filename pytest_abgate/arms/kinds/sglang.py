"""`sglang serve`, with its own frontend and parsers."""

import dataclasses

from pytest_abgate.arms.engine import flag
from pytest_abgate.arms.kind import Kind, Launch, Place, local_url
from pytest_abgate.arms.sglang import SglangArm, sglang_step
from pytest_abgate.errors import InputError


class Sglang(Kind[SglangArm]):
    name = "sglang"
    keys = SglangArm
    loads_weights = True
    spans_nodes = True

    def launch(self, arm: SglangArm, place: Place) -> Launch:
        if place.scripted:
            raise InputError(
                'SGLang has no scripted engine. Run it on GPUs, or try the rest of the leg with kind = "scripted".'
            )
        port = place.new_port()
        parsers = (*flag("--tool-call-parser", arm.tool_parser), *flag("--reasoning-parser", arm.reasoning_parser))
        step = sglang_step("sglang", arm, place, port, *parsers)
        return Launch(local_url(port), (dataclasses.replace(step, ready_path="/health"),))
