"""An environment of a user's own. A judge model has a say, and a row can ask to be masked or for Ray."""

import os

from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseVerifyRequest,
    BaseVerifyResponse,
    SimpleResourcesServer,
)
from nemo_gym.config_types import ModelServerRef


class Config(BaseResourcesServerConfig):
    judge_model_server: ModelServerRef


class Request(BaseVerifyRequest):
    wish: str = ""


class Judged(SimpleResourcesServer):
    ray_enabled = False
    config: Config

    async def verify(self, body: Request) -> BaseVerifyResponse:
        if body.wish == "ray":
            import ray

            assert ray.init.__name__ == "_refuse_ray"
            ray.init()
        judged = await self.server_client.post(
            self.config.judge_model_server.name, "/v1/responses", json={"input": "Fair?"}
        )
        masked = {"mask_sample": True, "failure_reason": "the sandbox was lost"} if body.wish == "mask" else {}
        return BaseVerifyResponse(**body.model_dump(), reward=-0.5 * judged.ok, **masked)


if __name__ == "__main__":
    if "FAIL_WITH" in os.environ:
        raise OSError(os.environ["FAIL_WITH"])
    Judged.run_webserver()
