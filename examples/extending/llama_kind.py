"""A kind of arm that starts llama.cpp's server."""

from pytest_abgate import Arm, Kind, Launch, Place, Step, local_url


class LlamaArm(Arm):
    """The keys of every arm, and two more."""

    gguf: str
    threads: int = 4


class Llama(Kind[LlamaArm]):
    name = "llama"
    keys = LlamaArm
    uses = ("max_model_len",)

    def launch(self, arm: LlamaArm, place: Place) -> Launch:
        port = place.new_port()
        argv = ["llama-server", "--model", arm.gguf, "--alias", arm.model, "--threads", str(arm.threads)]
        argv += ["--host", "127.0.0.1", "--port", str(port)]
        if arm.max_model_len != "auto":
            argv += ["--ctx-size", arm.max_model_len]
        step = Step("llama", (*argv, *arm.engine_args), port, env=arm.env, ready_path="/health")
        return Launch(local_url(port), (step,))


def pytest_abgate_arm_kinds() -> list[Llama]:
    return [Llama()]
