"""An agent that has a client of its own, as those do that hand the model's address to another program."""

import aiohttp
from fastapi import Request
from responses_api_agents.simple_agent.app import SimpleAgent, SimpleAgentRunRequest, SimpleAgentVerifyResponse


class Outsider(SimpleAgent):
    async def run(self, request: Request, body: SimpleAgentRunRequest) -> SimpleAgentVerifyResponse:
        url = self.resolve_model_base_url(self.config.model_server.name, self.rollout_id_from_run(body))
        asked = body.responses_create_params.model_dump(exclude_unset=True)
        async with aiohttp.ClientSession() as session, session.post(f"{url}/responses", json=asked) as answer:
            whole = body.model_dump() | {"response": await answer.json()}
        verified = await self.server_client.post(self.config.resources_server.name, "/verify", json=whole)
        assert verified.ok, await verified.text()
        return SimpleAgentVerifyResponse.model_validate(await verified.json())


if __name__ == "__main__":
    Outsider.run_webserver()
