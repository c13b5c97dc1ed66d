from pytest_abgate.arms.kind import Kind, Launch, Step, local_url
from pytest_abgate.legs.schema import Arm


class LlamaArm(Arm):
    threads: int = 4


class Llama(Kind):
    name = "llama"
    keys = LlamaArm

    def launch(self, arm, place):
        port = place.new_port()
        argv = ("llama-server", "-m", place.source, "-t", str(arm.threads), "--host", "127.0.0.1", "--port", str(port))
        return Launch(local_url(port), (Step("llama", argv, port, arm.env, ready_path="/health"),))


def pytest_abgate_arm_kinds():
    return [Llama()]
