"""A fault check that finds replies which open with an apology."""

from pytest_abgate import FaultType, Reply, Request, fault


@fault(meaning="The reply opens with an apology, although no tool failed.", advice="the candidate's chat template")
def apology(request: Request, reply: Reply) -> str | None:
    a_tool_failed = any(message.role == "tool" and "Error" in message.content for message in request.messages)
    if reply.content.lower().startswith("sorry") and not a_tool_failed:
        return f"the reply opens with {reply.content[:40]!r}"
    return None


def pytest_abgate_faults() -> list[FaultType]:
    return [apology]
